"""The referee's process. It is in no process group, so the op takes the paths that it takes alone."""

from __future__ import annotations

from specrunner.execute.messages import Ready
from specrunner.execute.rank_messages import Gathered
from specrunner.execute.wire import Channel
from specrunner.execute.worker.rank import take_up
from specrunner.execute.worker.start import end_output
from specrunner.training.evaluation import Evaluators
from specrunner.training.records import unpack


def serve(channel: Channel) -> None:
    referee = Evaluators(take_up(channel.receive()))
    while isinstance(message := channel.receive(), Gathered):
        referee.take(unpack(message.records, message.tensors))
        channel.send(Ready())
    end_output()
    channel.send(referee.verdicts(message.failure))
