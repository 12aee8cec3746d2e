"""Turns spec files into cases, grouped into jobs. Nothing that a spec names is imported or run."""

from specrunner.plan.planner import make_plan

__all__ = ["make_plan"]
