"""`record`: runs a script with the recorder in it, and writes a spec for each op that it saw called.

A `sitecustomize.py` on `PYTHONPATH` starts `recorder/` in the script, and in each Python that it starts.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from specrunner.authoring import project
from specrunner.authoring.recorded_specs import RecordedCall, distinct_calls, spec_text
from specrunner.core.diagnostics import UsageError
from specrunner.core.wording import counted
from specrunner.spec.values import DOTTED
from specrunner.spec.wording import quoted

MOST_MEGABYTES = 100
_SHORT_NAMES = {"F": "torch.nn.functional", "nn": "torch.nn"}
_START = """\
def start():
    import importlib, importlib.machinery, importlib.util, os, sys

    here = os.path.dirname(__file__)
    sys.path[:] = [each for each in sys.path if each != here]
    # The script may start a tool that has an older Python.
    if sys.version_info >= (3, 10):
        spec = importlib.util.spec_from_file_location("_specrunner_recorder", {package!r})
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        importlib.import_module(spec.name + ".hooks").Session(here, *{settings!r}).start()
    # The one that this file hides.
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


start()
"""


@dataclass(frozen=True, slots=True)
class Request:
    """What to watch, in which command, and where its specs go."""

    targets: tuple[str, ...]
    command: tuple[str, ...]
    folder: Path
    most_calls: int
    most_bytes: int
    """How much of the tensors themselves to save."""


@dataclass(slots=True)
class Recording:
    """How the command ended, and what was made of its calls."""

    exit_code: int
    """Negative for a signal."""
    specs: dict[Path, int] = field(default_factory=dict)
    """The number of calls in each file."""
    left_out: list[str] = field(default_factory=list)
    """A sentence for each thing that is not written down."""


def target_named(name: str) -> str:
    """The full name for a word of the command line."""
    first, dot, rest = name.partition(".")
    if not (name.isidentifier() or DOTTED.fullmatch(name)) or name.endswith(".py"):
        raise UsageError(
            f"{quoted(name)} does not name a function, a class or a package. "
            "Write it as you would import it: "
            "`mylib.ops` for mylib/ops.py, or `mylib.ops.swish` for one function in it."
        )
    if name == "torch":
        raise UsageError("All of `torch` cannot be watched. Name a part, such as `nn` or `F.layer_norm`.")
    return _SHORT_NAMES.get(first, first) + dot + rest


def record(request: Request) -> Recording:
    """Runs the command to its end, however that comes, and then writes the specs."""
    _require_writable(request.folder)
    with tempfile.TemporaryDirectory(prefix="specrunner-record-", ignore_cleanup_errors=True) as name:
        scratch = Path(name)
        settings = request.targets, request.most_calls, request.most_bytes
        package = str(Path(__file__).with_name("recorder") / "__init__.py")
        start = _START.format(package=package, settings=settings)
        (scratch / "sitecustomize.py").write_text(start, encoding="utf-8")
        recording = Recording(_run(request.command, scratch))
        _Writer(request, scratch, recording).write(list(_lines(scratch)))
    return recording


def _require_writable(folder: Path) -> None:
    """Before the script runs, which may take hours."""
    existing = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise UsageError(
            f"Cannot write specs to {folder}: {existing} is not a folder that can be written to."
        )


def _run(command: Sequence[str], scratch: Path) -> int:
    path = os.pathsep.join(filter(None, (str(scratch), os.environ.get("PYTHONPATH"))))
    try:
        process = subprocess.Popen(command, env=os.environ | {"PYTHONPATH": path}, close_fds=False)
    except OSError as error:
        hint = f" Did you mean `-- python {command[0]}`?" * command[0].endswith(".py")
        raise UsageError(f"Cannot run {quoted(command[0])}: {error.strerror}.{hint}") from error

    def hand_on(number: int, _: Any) -> None:
        # A terminal sends Ctrl-C to the script as well, and a second one would cut its cleanup short.
        if number != signal.SIGINT or not _is_in_foreground():
            process.send_signal(number)

    numbers = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2
    before = {number: signal.signal(number, hand_on) for number in numbers}
    try:
        return process.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _is_in_foreground() -> bool:
    with contextlib.suppress(OSError), Path("/dev/tty").open("rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _lines(scratch: Path) -> Iterator[dict[str, Any]]:
    for file in sorted(scratch.glob("*.jsonl"), key=lambda each: int(each.stem)):
        for line in file.read_text(encoding="utf-8").splitlines():
            # A process that is killed may leave half a line.
            with contextlib.suppress(ValueError):
                yield json.loads(line)


class _Writer:
    def __init__(self, request: Request, scratch: Path, recording: Recording) -> None:
        self._request, self._scratch, self._recording = request, scratch, recording
        self._bytes_left = request.most_bytes

    def write(self, lines: list[dict[str, Any]]) -> None:
        by_op = defaultdict(list)
        for line in lines:
            by_op[line.get("op", "")].append(line)
        self._recording.left_out += self._about_targets(by_op.pop("", []), list(by_op))
        for op, own in sorted(by_op.items()):
            calls = distinct_calls([line for line in own if "inputs" in line])
            reasons = list(self._reasons(op, own, calls))
            if calls:
                self._write_spec(op, calls[: self._request.most_calls], reasons)
            self._recording.left_out += (f"{op}: {reason}." for reason in reasons)

    def _reasons(self, op: str, lines: list[dict[str, Any]], calls: list[RecordedCall]) -> Iterator[str]:
        start = "some calls, since" if calls else "all calls, since"
        yield from dict.fromkeys(f"{start} {line['left_out']}" for line in lines if "left_out" in line)
        yield from dict.fromkeys(note for call in calls for note in call.notes)
        most = self._request.most_calls
        if calls and (len(calls) > most or any("capped" in line for line in lines)):
            yield f"calls after the first {counted(most, 'distinct one')}. --calls raises that limit"
        is_named = any(target.rpartition(".")[2] == op.rpartition(".")[2] for target in self._request.targets)
        if is_named and all("no_tensors" in line or "capped" in line for line in lines):
            yield "all calls, since it takes or returns no tensor"

    def _about_targets(self, lines: list[dict[str, Any]], ops: list[str]) -> Iterator[str]:
        if not lines:
            yield (
                "Everything: the command started no Python, or one that ignores PYTHONPATH, as with -I or -E."
            )
            return
        found = {line["found"]: line["unwatchable"] for line in lines if "found" in line}
        for target in self._request.targets:
            if found.get(target):
                yield (
                    f"{target}: it is a {found[target]}, and only Python functions, module classes and "
                    "`autograd.Function`s can be watched. Name the function that calls it."
                )
            elif target not in found and not any(op.endswith(f".{target.rpartition('.')[2]}") for op in ops):
                yield (
                    f"{target}: the script imported nothing of that name. What it defines itself is not seen."
                )

    def _write_spec(self, op: str, calls: list[RecordedCall], reasons: list[str]) -> None:
        folder, stem = self._request.folder, op.replace(".", "_").lower()
        stems = (f"{stem}_{number}" if number > 1 else stem for number in itertools.count(1))
        free = next(x for x in stems if not any(os.path.lexists(folder / y) for y in (x, f"{x}.yaml")))
        wanted = [(call, name) for call in calls for name in call.files]
        for number, call in enumerate(calls, 1):
            call.files = {
                name: f"{free}/{name}_{number}.pt"
                for name, file in call.files.items()
                if self._moved(file, folder / free / f"{name}_{number}.pt")
            }
        kept = sum(len(call.files) for call in calls)
        is_short = kept < len(wanted) or any(call.lacks_files for call in calls)
        if self._request.most_bytes and is_short:
            reasons.append(
                "some tensors or weights, which are drawn at random. --megabytes raises that limit"
            )
        header = [project.editor_line(folder)] if project.SCHEMA_FILE.is_file() else []
        paths = [project.relative(home, folder) for home in dict.fromkeys(x.home for x in calls) if home]
        project.create(folder / f"{free}.yaml", spec_text(op, calls, header, paths, reasons))
        self._recording.specs[folder / f"{free}.yaml"] = len(calls)

    def _moved(self, name: str, place: Path) -> bool:
        """Each process keeps to the limit by itself, and here all of them together do."""
        if (size := (self._scratch / name).stat().st_size) > self._bytes_left:
            return False
        self._bytes_left -= size
        try:
            place.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self._scratch / name, place)
        except OSError as error:
            raise UsageError(f"Cannot write {place}: {error.strerror}.") from error
        return True
