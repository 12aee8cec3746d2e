"""`known_failure` with a `message` stands for one failure, and no other."""

import pytest

from tests.spec.samples import message, one_test
from tests.support import run_specs, write

FILES = {
    "ops.py": """
        def gradient_of(x):
            raise ValueError("no luck\\nwith this   shape")
    """,
    "a.yaml": """
        defaults:
          inputs: {x: {shape: [3]}}
          known_failure: {reason: detached, message: Gradient}
        tests:
          - {name: known, op: x + x.detach()}
          - {name: another, op: ops.gradient_of}
          - {name: fixed, op: x + x}
          - {name: an error, op: ops.gradient}
          - {name: second line, op: ops.gradient_of, known_failure: {message: this shape}}
          - name: rows
            op: ops.gradient_of
            cases:
              - {id: a, known_failure: {message: no luck}}
              - {id: b, known_failure: {message: no luck, when: false}}
    """,
}


@pytest.mark.slow
def test_only_the_failure_with_those_words_is_skipped(tmp_path):
    outcome = run_specs(write(tmp_path, FILES), "a.yaml")
    statuses = [result.verdict.status for result in outcome.run.results]
    assert statuses == ["skipped", "failed", "failed", "error", "skipped", "skipped", "failed"]
    another = outcome.verdict("another")
    assert "no luck" in another.headline
    assert "not the known failure (detached)" in another.details[-1]


def test_skip_takes_no_message_and_an_empty_one_is_refused():
    assert "`message` is not a key" in message(one_test("skip: {message: a}"))
    assert "`message` is empty" in message(one_test('known_failure: {message: " "}'))
