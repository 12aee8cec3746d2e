"""The variations that a hunt would try, with no op run."""

import itertools

import pytest

import specrunner
from specrunner.core.hunts import MOST_ENTRIES, Variant
from specrunner.hunt.changes import applied
from specrunner.hunt.described import entry_count, tensors_of
from specrunner.hunt.variations import Variations
from tests.support import write


def variations(folder, inputs, check="runs", seed=0, more=""):
    """The tensors by name in each of 400 variations, for an op that takes them all."""
    spec = f"tests:\n- {{name: t, op: a.b, hunt: true, inputs: {inputs}, checks: [{check}], {more}}}"
    (job,) = specrunner.load(write(folder, {"a.yaml": spec}) / "a.yaml", seed=seed).jobs
    written = Variant(job.setup, job.cases[0].check)
    stream, found = Variations(written, job.cases[0].hunt, trains=False), []
    for variation in itertools.islice(stream, 400):
        stream.note(counted=True, refused=False)
        setup = applied(written, variation).setup
        assert entry_count(setup) <= MOST_ENTRIES
        found.append({each.name: each for each in tensors_of(setup)})
    return found


def test_the_seed_alone_decides_the_variations(tmp_path):
    first, again, other = (variations(tmp_path, "{x: {shape: [4, 128]}}", seed=seed) for seed in (0, 0, 1))
    assert first == again != other
    assert {0, 1, 127, 129, 8209} <= {size for each in first for size in each["x"].shape}


def test_equal_axes_part_only_beside_another_op(tmp_path):
    inputs = "{x: {shape: [4, 16]}, w: {shape: [16]}}"
    assert all(each["x"].shape[1:] == each["w"].shape for each in variations(tmp_path, inputs))
    pairs = {
        (each["x"].shape[1], each["w"].shape[0])
        for each in variations(tmp_path, inputs, "matches: {op: a.c}")
    }
    assert any(first != second for first, second in pairs)
    assert all(first and second for first, second in pairs)


def test_indices_stay_inside_their_axis(tmp_path):
    inputs = (
        "{x: {shape: [5, 9]}, i: {shape: [5], fill: integers, high: 9}, j: {values: [8, 0, 3], dtype: int64}}"
    )
    for each in variations(tmp_path, inputs):
        assert each["i"].value.parameters["high"] <= each["x"].shape[1]
        assert max(each["j"].entries) < each["x"].shape[1]


@pytest.mark.parametrize(
    ("name", "written", "total"), [("lengths", [2, 3, 1, 2], sum), ("cu_seqlens", [0, 2, 5, 8], max)]
)
def test_segments_keep_covering_their_axis(tmp_path, name, written, total):
    found = variations(tmp_path, f"{{x: {{shape: [8, 16]}}, {name}: {{values: {written}, dtype: int64}}}}")
    assert len({tuple(each[name].entries) for each in found}) > 20
    for each in found:
        assert total(each[name].entries) == each["x"].shape[0]


def test_a_tensor_that_is_written_out_stays_small(tmp_path):
    found = variations(tmp_path, "{x: {values: [[[1, 2], [3, 4]], [[5, 6], [7, 8]]]}}")
    assert 1000 < max(len(each["x"].entries) for each in found) <= 20_000


def test_written_bounds_and_special_fills_are_kept(tmp_path):
    inputs = "{x: {shape: [4, 8], fill: uniform, low: 0.5, high: 2}, p: {shape: [4, 8], fill: simplex}}"
    for each in variations(tmp_path, inputs):
        bounds = each["x"].value.parameters
        assert 0.5 <= bounds["low"] < bounds["high"] <= 2
        assert each["x"].value.traits.pattern in (None, "ties", "constant_rows")
        assert (each["p"].value.fill, each["p"].value.traits.pattern) == ("simplex", None)


def test_sizes_that_are_worked_out_from_variables_follow_them(tmp_path):
    inputs = "{x: {shape: [$heads * $dim, 3]}, y: {shape: [$heads, $dim]}}"
    found = variations(tmp_path, inputs, more="cases: {heads: 2, dim: 8}")
    assert len({each["y"].shape for each in found}) > 20
    for each in found:
        assert each["x"].shape[0] == each["y"].shape[0] * each["y"].shape[1]
