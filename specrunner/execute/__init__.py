"""Runs jobs and yields their results as events. Only `worker/` imports torch.

`session` drives one of the `engines/`. They hand tasks and rank groups (`ranks/`) to child processes
(`process/`), in which the code of `worker/` runs.
"""
