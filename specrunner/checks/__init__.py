"""One file a check, beside the few that they share.

A check's module offers `check(trial) -> Verdict`. One that judges training offers a `Recorder` or a
`Evaluator`, as `parallel/roles.py` describes.
It may raise `BuildError` for a spec that cannot be judged, and lets `OpRaised` pass.
"""
