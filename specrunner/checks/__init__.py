"""A file for each check, and nothing else. `core/checks.py` lists them.

A check's module offers `check(trial) -> Verdict`. It may raise `BuildError` for a spec that cannot be
judged, and lets `OpRaised` pass. One that judges training offers a `Recorder`, which runs on each rank
(see `training/rank.py`), an `Evaluator`, which runs outside the ranks (see `training/evaluation.py`),
or both.
"""
