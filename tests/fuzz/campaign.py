"""Fuzzes one reader with atheris (`pip install atheris`), guided by coverage.

    python -m tests.fuzz.campaign yaml|arithmetic|formula CORPUS_FOLDER [-max_total_time=600]

An input that breaks a property is left in the corpus folder as `crash-*`. Name that file last to replay it.
"""

import json
import re
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["specrunner"]):
    from specrunner.spec import schema_text
    from tests.fuzz import targets
    from tests.spec.samples import EXAMPLES, mistakes

EXPRESSIONS = [
    "3 * $n + 1",
    "(5, -$half ** 2)",
    "3x4",
    '$device == "cuda" and not $n in [1, 2] or $dtype != float32',
    "$train.lr // 1e-3 % 2j",
    "torch.cat([x, $t], dim=-1)[..., 1:].sum() if true else null",
    "$f(x).clamp(0, inf) @ $t.T",
]
SIGNS = [
    "$n",
    "$t",
    "$train.",
    "$device",
    "$dtype",
    "$$",
    "**",
    "<<: ",
    "&a ",
    "*a",
    "---\n",
    "lambda",
    " for ",
    "__",
]


def main() -> None:
    name, corpus, *flags = sys.argv[1:]
    if name == "yaml":
        seeds = [each.spec for each in mistakes()]
        seeds += [path.read_text(encoding="utf-8") for path in EXAMPLES]
    else:
        seeds = EXPRESSIONS
    Path(corpus).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        Path(corpus, f"seed-{number}").write_text(seed, encoding="utf-8")

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        words = {*SIGNS, *(re.findall(r'"(\w+)"', schema_text()) if name == "yaml" else ())}
        (folder / "words").write_text("\n".join(json.dumps(word).replace(r"\n", r"\x0a") for word in words))
        target = {
            "yaml": lambda data: targets.any_file(data, folder),
            "arithmetic": lambda data: targets.any_arithmetic(data.decode(errors="ignore"), folder),
            "formula": lambda data: targets.any_formula(data.decode(errors="ignore"), folder),
        }[name]
        options = [f"-dict={folder / 'words'}", f"-artifact_prefix={corpus}/", "-timeout=20", "-max_len=1500"]
        replay = [flag for flag in flags if not flag.startswith("-")]
        atheris.Setup([sys.argv[0], *options, *flags, *([] if replay else [corpus])], target)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
