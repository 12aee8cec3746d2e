"""Writing the first spec for an op."""

from __future__ import annotations

import keyword
import re
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from specrunner.authoring import files
from specrunner.authoring.drafts import Draft, spec_text
from specrunner.core.diagnostics import UsageError
from specrunner.core.setups import Setup
from specrunner.core.values import Name, Value
from specrunner.execute.worker_calls import WorkerCall
from specrunner.loading import DEFAULT_TARGET, load
from specrunner.spec.values import DOTTED
from specrunner.spec.wording import quoted

CALL_SECONDS = 10.0


@dataclass(frozen=True, slots=True)
class Request:
    dotted: str
    output: Path
    source_folder: Path | None = None
    """Where the op's file is, when the author named the file."""

    @classmethod
    def of(cls, op: str, output: Path | None) -> Request:
        """`op` is a dotted name, or `FILE.py:NAME`."""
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
                "`F.conv2d`, `nn.Linear` or, for `swish` in your file ops.py, `ops.swish` or `ops.py:swish`."
            )
        return cls(dotted, output or Path(DEFAULT_TARGET, f"{'_'.join(words).lower()}.yaml"), folder)

    @property
    def folder(self) -> Path:
        return self.output.absolute().parent

    def errand(self, answers: Mapping[str, Value], call_seconds: float = CALL_SECONDS) -> WorkerCall:
        folders = (self.folder, self.source_folder, Path.cwd())
        import_paths = tuple(dict.fromkeys(str(folder) for folder in folders if folder))
        base = Setup(Name(self.dotted), str(self.folder), import_paths, timeout=call_seconds)
        return WorkerCall("specrunner.authoring.worker.drafting:draft", (base, answers), import_paths, {})

    def text(self, draft: Draft) -> str:
        header = [files.editor_line(self.folder)] if files.SCHEMA_FILE.is_file() else []
        # With its folder under `paths`, the author's own op is found from any working folder.
        source = Path(draft.source_file)
        home = source.parents[1] if source.name == "__init__.py" else source.parent
        is_own = home in (self.source_folder, Path.cwd()) and home != self.folder
        return spec_text(draft, header, [files.relative(home, self.folder)] if is_own else [])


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
        draft = run(request.errand(answers))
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
