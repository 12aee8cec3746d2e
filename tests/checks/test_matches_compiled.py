"""The one test that runs the default compiler, on the example that the project ships."""

import os
import shutil

import pytest
import torch

from tests.support import ROOT, run_specs

pytestmark = pytest.mark.slow


@pytest.mark.skipif(not shutil.which(os.environ.get("CXX", "g++")), reason="needs a C++ compiler")
@pytest.mark.skipif(not torch.__version__.startswith("2.13"), reason="the bug is one of torch 2.13")
def test_the_default_compiler_is_caught_in_a_real_bug(tmp_path):
    spec = ROOT / "specs" / "compiler.yaml"
    outcome = run_specs(tmp_path, str(spec), "-k", "ceil_mode=true", env={"SPECRUNNER_SLOW": "1"})
    (result,) = outcome.run.results
    assert result.verdict.kind == "KnownFailure", outcome.output
    text = "\n".join((result.verdict.headline, *result.verdict.details))
    assert "The gradient for `input` differs from the reference in 2 of 6 entries" in text
