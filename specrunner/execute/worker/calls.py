"""The worker's side of a `WorkerCall`."""

from __future__ import annotations

import pkgutil
import traceback
from collections.abc import Mapping
from dataclasses import dataclass

from specrunner.core.diagnostics import UsageError
from specrunner.execute.process.messages import Channel, Finished, Step
from specrunner.execute.worker.state import use_threads
from specrunner.runtime.errors import BuildError


@dataclass(frozen=True, slots=True)
class Steps:
    """Lets the called function announce each step that may crash or hang."""

    channel: Channel
    lost: Mapping[str, str]

    def begin(self, name: str, seconds: float) -> str | None:
        """Announces a step. If an earlier worker was lost in it, says how, and the caller must skip it."""
        self.channel.send(Step(name, seconds))
        return self.lost.get(name)


def serve(channel: Channel) -> None:
    """Makes one call, and sends back its result or its error."""
    function, arguments, lost = channel.receive()
    use_threads(1)
    try:
        finished = Finished(pkgutil.resolve_name(function)(Steps(channel, lost), *arguments))
    except UsageError as error:
        finished = Finished(error=error)
    except BuildError as error:
        finished = Finished(error=UsageError("\n".join((error.headline, *error.details))))
    except Exception:
        finished = Finished(error=RuntimeError(f"In the worker:\n{traceback.format_exc()}"))
    channel.send(finished)
