"""Each key and value of a spec that uses most of the language, replaced in turn by each kind of odd thing."""

import pytest
import yaml

from tests.fuzz import targets

SPEC = """\
version: 1
title: all
paths: [.]
vars: {w: 2, cfg: {lr: 0.1}}
defaults: {tolerance: {float32: {atol: 1}}, env: {A: 1}, settings: {threads: 1}}
tests:
  - name: a
    description: d
    tags: [t]
    op: [{nn.Linear: {args: [$w, 1], bias: no}}, nn.Tanh]
    call: model(x, z) * $n
    weights: {w: {values: [[1]]}}
    inputs: {x: {shape: [$m], fill: uniform, low: -1, split: 0}, z: {dict: {k: {formula: y}}}}
    given: {y: {file: y.npz, key: k}}
    cases: [{id: r, m: 1, skip: {reason: r, when: $n > 5}}]
    matrix: {n: {from: 1, to: 3}, dtype: [float], exclude: [{n: 2}], sample: 1}
    requires: {packages: [p], torch: 2.12}
    parallel: {mode: ddp, world_size: [2], fault: {rank: 0, action: delay, seconds: 1}}
    train: {loss: output, optimizer: {optim.SGD: {lr: $cfg.lr}}}
    checks: [runs, {expect: {of: loss, equals: [x]}}, {budget: {memory: 1MB}}]
"""


def spans():
    def walk(node):
        yield node.start_mark.index, node.end_mark.index
        if not isinstance(node, yaml.ScalarNode):
            for child in node.value:
                for each in child if isinstance(child, tuple) else [child]:
                    yield from walk(each)

    return list(walk(yaml.compose(SPEC)))


def test_the_spec_itself_is_valid(tmp_path):
    assert [case.problem for case in targets.any_file(SPEC.encode(), tmp_path).cases()] == [None] * 3


@pytest.mark.parametrize("odd", ["", "null", "[]", "{}", "[[1]]", "{a: 1}", "-1", "$cfg", "$device", "$gone"])
def test_any_replacement(tmp_path, odd):
    for start, end in spans():
        targets.any_file(f"{SPEC[:start]}{odd} {SPEC[end:]}".encode(), tmp_path)


@pytest.mark.parametrize("broken", ["*gone", "!tag x", "{{a}}"])
def test_broken_yaml_is_never_lost(tmp_path, broken):
    for start, end in spans():
        assert targets.any_file(f"{SPEC[:start]}{broken} {SPEC[end:]}".encode(), tmp_path).invalid
