"""Help texts that name each value as a user would, where typer would show its Python type."""

from __future__ import annotations

from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup


class Command(TyperCommand):
    """A command whose help shows no types."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_types(self.get_params(ctx))
        super().format_help(ctx, formatter)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """An argument's `metavar` already has its brackets and dots."""
        arguments = (each for each in self.params if isinstance(each, TyperArgument))
        return ["[OPTIONS]", *(str(each.metavar) for each in arguments)]


class Group(TyperGroup):
    """The command above the others, whose help shows no types."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_types(self.get_params(ctx))
        super().format_help(ctx, formatter)


def _hide_types(parameters: list[Any]) -> None:
    """The command ends after its help, so nothing is parsed with the changed parameters."""
    for parameter in parameters:
        if isinstance(parameter, TyperArgument):
            parameter.display_type_rich = lambda ctx: None  # type: ignore[method-assign]
        elif parameter.is_flag:
            parameter.metavar = ""
        elif getattr(parameter, "min", None) is not None:
            parameter.metavar, parameter.min = parameter.metavar or "N", None
