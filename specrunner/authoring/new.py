"""`new`: the request for an op's first spec, what the worker found out, and the spec that says it."""

from __future__ import annotations

import keyword
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from specrunner.authoring import project
from specrunner.authoring.project import HUNT_LINE, comment_lines
from specrunner.core.diagnostics import UsageError
from specrunner.core.results import Verdict
from specrunner.core.setups import Setup
from specrunner.core.values import Name, Saved, Value
from specrunner.execute.worker_calls import WorkerCall
from specrunner.loading import DEFAULT_TARGET, load
from specrunner.report.text import one_line
from specrunner.spec.spelling import spelled, text
from specrunner.spec.values import DOTTED
from specrunner.spec.wording import quoted

BLANK = "$FILL_IN"
"""No variable has this name, so the spec is invalid, at each of these places, until they are filled in."""

CALL_SECONDS = 10.0
"""How long one call of the op may take."""


_PROMISED = {
    "causal": "no position depends on a later one",
    "ignores_padding": "padding does not reach the real positions",
    "same_with_cache": "a sequence gives the same in pieces as whole",
    "independent_samples": "a sample does not depend on the others in its batch",
    "reloads": "the state dict holds all that the output depends on",
}

Group = Literal["constructor", "inputs", "options"]


@dataclass(frozen=True, slots=True)
class Argument:
    """One value in the spec."""

    name: str
    group: Group
    value: Value
    comment: str = ""
    missing: bool = False
    """No value was found, and `value` is the one that got furthest."""


@dataclass(frozen=True, slots=True)
class Promise:
    """A check of a model that needs no reference, such as `causal`, and how it went."""

    check: str
    settings: Mapping[str, Any]
    stated_by: str
    """What in the module's signature states it. Empty where that only hints at it."""
    verdict: Verdict


@dataclass(frozen=True, slots=True)
class Promises:
    """A module's second test."""

    inputs: Mapping[str, Value]
    options: Mapping[str, Value]
    eval: bool
    kept: tuple[Promise, ...]
    left_out: tuple[Promise, ...]


@dataclass(frozen=True, slots=True)
class Draft:
    """What the search found out about an op: all that its spec is written from."""

    op: str
    arguments: tuple[Argument, ...]
    dtype: str = "float64"
    is_factory: bool = False
    no_gradient: str = ""
    """Why the op has no gradient to check, if it has none."""
    expected: Mapping[str, Value] = field(default_factory=dict)
    """The settings of an `expect` that the output met."""
    problem: str = ""
    """Why no call worked, if none did."""
    verdict: Verdict | None = None
    """Of the gradient check, or of `runs` for a saved model."""
    source_file: str = ""
    crashes: tuple[str, ...] = ()
    """A sentence for each call on the way that crashed or hung."""
    promises: Promises | None = None
    saved: Saved | None = None
    """For a saved model, whose `op` is the file's name."""


def _spec_text(draft: Draft, header: Sequence[str], paths: Sequence[str]) -> str:
    lines = [*header]
    if draft.problem:
        lines += comment_lines(f"TODO: No call of {draft.op} worked. Put a value in place of each {BLANK}.")
        lines += comment_lines(f"The call that got furthest: {draft.problem}")
    else:
        lines += (line for crash in draft.crashes for line in comment_lines(f"Beware: {crash}"))
    lines += comment_lines(
        "`specrunner explain KEY` describes any key, such as `fill`, `checks` or `matrix`."
    )
    if paths:
        lines.append(f"paths: {spelled(list(paths))}  # where the op is imported from, seen from this file")
    claim = "gives finite results" if draft.no_gradient or draft.saved else "has the right gradient"
    lines += "tests:", f"  - name: {_name(f'{draft.op} {claim}')}"
    lines += (f"    {line}" for line in _test_lines(draft))
    if draft.promises:
        lines += _promises_lines(draft, draft.promises)
    return "\n".join(lines) + "\n"


def _name(words: str) -> str:
    """A file's name may hold anything."""
    return words if re.fullmatch(r"\w[\w. -]*", words) else text(words)


def _op_lines(draft: Draft) -> Iterator[str]:
    if draft.saved and (not draft.problem or any(argument.missing for argument in draft.arguments)):
        yield f"op: {spelled(draft.saved)}  # runs in evaluation mode, and in its own dtype"
        return
    if constructor := list(_entries(draft, "constructor")):
        yield from ("op:", f"  {draft.op}:  # built with these arguments")
        yield from (f"    {line}" for line in constructor)
    elif draft.problem and not any(argument.missing for argument in draft.arguments):
        yield f"op: {BLANK}  # TODO: {draft.op}, once it can be called"
    else:
        yield f"op: {{{draft.op}: []}}" if draft.is_factory else f"op: {draft.op}"
    if draft.dtype != "float64":
        yield f"dtype: {draft.dtype}  # the op raises in float64"


def _test_lines(draft: Draft) -> Iterator[str]:
    yield from _op_lines(draft)
    for group, meaning in (("inputs", "passed in this order"), ("options", "passed by name")):
        if entries := list(_entries(draft, group)):
            yield f"{group}:  # {meaning}"
            yield from (f"  {line}" for line in entries)
    yield HUNT_LINE
    yield "checks:"
    if draft.no_gradient:
        yield f"  # There is no gradient to check: {one_line(draft.no_gradient)}."
        yield "  - runs: {backward: false}"
    elif draft.saved:
        yield "  - runs  # it ends, and its results are finite"
    else:
        yield "  - gradcheck  # the backward agrees with finite differences"
    if draft.expected:
        yield "  - expect:  # what the op gave when this was written; add `equals` to check its numbers"
        for key, value in draft.expected.items():
            yield f"      {key}: {value if key == 'of' else spelled(value)}"


def _promises_lines(draft: Draft, promises: Promises) -> Iterator[str]:
    if promises.kept:
        yield from ("", f"  - name: {_name(f'{draft.op} keeps its promises')}")
        yield from (f"    {line}" for line in (*_op_lines(draft), *_promised_checks(promises)))
    for each in promises.left_out:
        reason = "could not be checked" if each.stated_by else "does not hold, and may not be meant to"
        words = f"`{each.check}` is left out, since it {reason}: {each.verdict.headline}"
        yield from (f"  {line}" for line in comment_lines(words))


def _promised_checks(promises: Promises) -> Iterator[str]:
    if promises.eval:
        yield "eval: true  # as in use: no dropout, and no statistics of the batch"
    for group, values in (("inputs", promises.inputs), ("options", promises.options)):
        yield from [f"{group}:"] * bool(values)
        yield from (f"  {text(name)}: {spelled(value)}" for name, value in values.items())
    yield from (HUNT_LINE, "checks:")
    for each in promises.kept:
        reason = f"since {each.stated_by}" if each.stated_by else "as was so when this was written"
        yield f"  - {each.check}{':' * bool(each.settings)}  # {_PROMISED[each.check]}, {reason}"
        yield from (f"      {key}: {spelled(value)}" for key, value in each.settings.items())


def _entries(draft: Draft, group: str) -> Iterator[str]:
    for argument in draft.arguments:
        if argument.group == group:
            value, comment = spelled(argument.value), argument.comment
            if argument.missing:
                value, comment = BLANK, f"TODO: {comment or 'a value'} (tried {value})"
            yield f"{text(argument.name)}: {value}" + (f"  # {one_line(comment)}" if comment else "")


@dataclass(frozen=True, slots=True)
class Request:
    """The op to write a spec for, and the file to write it to."""

    dotted: str
    output: Path
    source_folder: Path | None = None
    """Where the op's file is, when the author named the file."""
    saved: Saved | None = None
    """With an absolute path. `dotted` is then the file's name."""

    @classmethod
    def of(cls, op: str, output: Path | None, *, trusted: bool = False) -> Request:
        """Reads the command line. `op` is a dotted name, `FILE.py:NAME`, or the path of a saved model."""
        if _is_saved_model(op):
            path = Path(os.path.abspath(op))  # noqa: PTH100
            name = re.sub(r"\W+", "_", path.name).strip("_").lower() or "model"
            output = output or Path(DEFAULT_TARGET, f"{name}.yaml")
            return cls(path.name, output, saved=Saved(str(path), trusted))
        if trusted:
            raise UsageError(f"--trusted is for a saved model, and {quoted(op)} is no such file or folder.")
        dotted, folder = op.strip(), None
        if in_file := re.fullmatch(r"(.+\.py)::?(.+)", dotted):
            file = Path(in_file[1])
            if not file.is_file():
                raise UsageError(f"There is no file {quoted(in_file[1])}.")
            dotted, folder = f"{file.stem}.{in_file[2]}", file.parent.absolute()
        words = dotted.split(".")
        is_name = DOTTED.fullmatch(dotted) and not keyword.iskeyword(words[0])
        if not is_name or words[-1] == "py" or any(word.startswith("__") for word in words):
            raise UsageError(
                f"{quoted(op)} does not name an op. Name a function or a module class with dots, as in "
                "`F.conv2d`, `nn.Linear` or, for `swish` in your file ops.py, `ops.swish` or `ops.py:swish`. "
                "Or give the path of a saved model."
            )
        return cls(dotted, output or Path(DEFAULT_TARGET, f"{'_'.join(words).lower()}.yaml"), folder)

    @property
    def folder(self) -> Path:
        """The spec's folder."""
        return self.output.absolute().parent

    def worker_call(self, answers: Mapping[str, Value], call_seconds: float = CALL_SECONDS) -> WorkerCall:
        """The search, for a worker to run. `answers` are values that the author gave."""
        folders = (self.folder, self.source_folder, Path.cwd())
        import_paths = tuple(dict.fromkeys(str(folder) for folder in folders if folder))
        base = Setup(self.saved or Name(self.dotted), str(self.folder), import_paths, timeout=call_seconds)
        return WorkerCall("specrunner.authoring.worker.drafting:draft", (base, answers), import_paths, {})

    def text(self, draft: Draft) -> str:
        """The spec, as YAML with comments."""
        header = [project.editor_line(self.folder)] if project.SCHEMA_FILE.is_file() else []
        if self.saved:
            saved = replace(self.saved, path=project.relative(self.saved.path, self.folder))
            return _spec_text(replace(draft, saved=saved), header, [])
        # With its folder under `paths`, the author's own op is found from any working folder.
        source = Path(draft.source_file)
        home = source.parents[1] if source.name == "__init__.py" else source.parent
        is_own = home in (self.source_folder, Path.cwd()) and home != self.folder
        return _spec_text(draft, header, [project.relative(home, self.folder)] if is_own else [])


def _is_saved_model(op: str) -> bool:
    if op.endswith(".py"):
        return False
    if os.path.isfile(op) or os.path.isfile(Path(op, "config.json")):  # noqa: PTH113
        return True
    if op.lower().endswith((".pt2", ".pt", ".pth", ".onnx")):
        raise UsageError(f"There is no file {quoted(op)}.")
    return False


def with_answers(
    request: Request,
    run: Callable[[WorkerCall], Draft],
    draft: Draft,
    ask: Callable[[Draft], dict[str, Value]],
) -> Draft:
    """Searches again with the values that `ask` returns, until a call works or it returns none."""
    answers: dict[str, Value] = {}
    while draft.problem and (more := ask(draft)):
        answers |= more
        draft = run(request.worker_call(answers))
    return draft


def value_written(answer: str) -> Value:
    """Reads one line as a spec would read an input."""
    with tempfile.TemporaryDirectory() as folder:
        spec = Path(folder, "answer.yaml")
        test = f"tests:\n- name: answer\n  op: torch.abs\n  inputs:\n    answer: {answer}\n"
        spec.write_text(test, encoding="utf-8", errors="replace")
        plan = load(spec)
    if plan.invalid:
        raise UsageError(plan.invalid[0].diagnostics[0].message)
    return plan.jobs[0].setup.inputs["answer"]
