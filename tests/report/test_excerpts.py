from specrunner.report.excerpts import Excerpt, excerpts

SOURCE = """\
vars: {blur: kornia.blur}
defaults:
  op: $blur
  inputs:
    x:
      shape: [3]
  # About dtypes.
  dtypes: [float32]
tests:
  - &first
    name: a
    dtype: float64
  - {<<: *first, name: b, op: [{nn.Linear: [2]}, nn.Tanh], inputs: {}}
---
tests:
  - {name: c, inputs: {}}
"""


def test_only_the_defaults_that_a_test_does_not_replace_apply():
    assert excerpts(SOURCE) == {
        10: Excerpt((2, 3, 4, 5, 6), "kornia.blur"),
        13: Excerpt((), "nn.Linear 2 nn.Tanh"),
        16: Excerpt((2, 3, 8), "kornia.blur"),
    }


def test_odd_text_neither_raises_nor_loops():
    assert excerpts("tests: [") == excerpts("") == excerpts("[1]") == {}
    assert excerpts("defaults: &d\n  op: &a\n    - *a\n  <<: *d\ntests: [{}]")[5].default_lines[:2] == (1, 2)
