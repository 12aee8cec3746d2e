"""A worker's main loop, which runs one batch of tasks after another."""

from __future__ import annotations

import functools
import gc
import importlib
import os
import time
from collections.abc import Sequence

import torch

from specrunner.core.checks import BUILT_IN
from specrunner.core.findings import Raised
from specrunner.core.modes import ONE_PROCESS_MODES
from specrunner.core.results import OUT_OF_MEMORY, Status, Verdict, failed
from specrunner.execute.process.messages import Channel, Ready
from specrunner.execute.tasks import DEVICE_ERROR, Batch, Done, Task
from specrunner.execute.worker.devices import use_device
from specrunner.execute.worker.leftovers import Leftovers
from specrunner.execute.worker.patches import PATCHES
from specrunner.execute.worker.start import end_output
from specrunner.execute.worker.state import ProcessState, threads_for, use_threads
from specrunner.hunt.judging import judge, try_reference
from specrunner.runtime.errors import describe
from specrunner.runtime.trial import Trial, code_of, run_check

# After this long a worker hands back the rest of its batch, which idle workers can then share.
_BATCH_SECONDS = 0.2


def preload() -> None:
    """Imports the built-in checks that need no ranks. The fork server calls it once, for all its children."""
    for manifest in BUILT_IN.values():
        if manifest.modes >= ONE_PROCESS_MODES:
            importlib.import_module(manifest.module)
    PATCHES.accept()


def serve(channel: Channel) -> None:
    """Runs batches until the main process hangs up or kills this worker."""
    use_threads(1)
    pid, state, leftovers = os.getpid(), ProcessState(), Leftovers()
    while True:
        batch: Batch = channel.receive()
        channel.send(Ready())
        devices = tuple(map(torch.device, batch.devices))
        deadline = time.monotonic() + _BATCH_SECONDS
        for task in batch.tasks:
            started, clock = time.time(), time.monotonic()
            # The last op may have selected another.
            use_device(batch.devices[0])
            with state.for_case(task.setup.settings), threads_for(task, batch.threads), leftovers.watching():
                verdicts = perform(task, trials_of(task, devices, batch.update_snapshots))
            if os.getpid() != pid:
                # The op forked, and its child ran on into our code.
                os._exit(0)
            verdicts, device_is_broken = _finish_on_devices(verdicts, devices)
            end_output()
            spoilt = state.disturbed or bool(leftovers.found) or device_is_broken
            retiring = spoilt or any(v.kind == OUT_OF_MEMORY for v in verdicts)
            now = time.monotonic()
            last = retiring or task is batch.tasks[-1] or now > deadline
            channel.send(Done(tuple(verdicts), started, now - clock, last, retiring))
            if last:
                break


def trials_of(task: Task, devices: tuple[torch.device, ...], update_snapshots: bool) -> list[Trial]:
    """A trial for each of the task's cases."""
    first_draw = task.sample * task.setup.repeat
    # The slot may be on a GPU that only the check's reference uses.
    own = (torch.device("cpu"),) * len(devices) if task.setup.device == "cpu" else devices
    return [Trial(case, task.setup, own, first_draw, update_snapshots) for case in task.cases]


def perform(task: Task, trials: Sequence[Trial]) -> list[Verdict]:
    """Runs a task, and returns a verdict for each of its trials."""
    if task.action == "train":
        from specrunner.training.evaluation import train_and_evaluate

        return train_and_evaluate(trials)
    if task.action == "check":
        return [run_check(trial) for trial in trials]
    if task.action in ("vary", "reference"):
        return list(map(judge if task.action == "vary" else try_reference, trials))
    code = code_of(trials[0].check)
    step = code.record_sample if task.action == "record" else code.compare_sample
    return [run_check(trial, functools.partial(step, folder=task.folder)) for trial in trials]


def _finish_on_devices(
    verdicts: list[Verdict], devices: Sequence[torch.device]
) -> tuple[list[Verdict], bool]:
    """Waits for queued kernels and frees their memory. Says whether a device is left with an error."""
    accelerators = {device for device in devices if device.type != "cpu"}
    if not accelerators and not torch.cuda.is_initialized():
        return verdicts, False
    try:
        for device in accelerators or {torch.device("cuda")}:
            torch.accelerator.synchronize(device)
        gc.collect()
        torch.get_device_module(next(iter(accelerators), "cuda")).empty_cache()
    except RuntimeError as error:
        late = failed(f"A kernel failed after the op had returned: {describe(error)}", kind=DEVICE_ERROR)
        return [late if _overlooks(verdict, error) else verdict for verdict in verdicts], True
    return verdicts, False


def _overlooks(verdict: Verdict, error: RuntimeError) -> bool:
    """Whether the verdict is a pass, and not one that expected this very error."""
    expected = isinstance(verdict.finding, Raised) and verdict.finding.error == describe(error)
    return verdict.status is Status.PASSED and not expected
