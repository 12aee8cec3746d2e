"""A planned case in plain words. Nothing that the spec names is imported."""

from specrunner.authoring.explain.cases import explanations

__all__ = ["explanations"]
