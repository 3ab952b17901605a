"""The options that choose among results, for every command that hands them on."""

from typing import Annotated, Any

import typer

from clipmill.cli.option_group import option_group
from clipmill.labels import Filters


def _names(flag: str, keeps: str) -> Any:
    return typer.Option(flag, metavar="NAME", help=f"{keeps} May be repeated.")


def _bound(score: str, side: str) -> Any:
    return typer.Option(min=0, max=1, metavar="P", help=f"Keep only results whose lowest {score} is at {side} P.")


_Names = list[str] | None


@option_group("filters")
def with_filters(
    recipe: Annotated[
        str | None,
        typer.Option("--recipe", metavar="RECIPE", help="Keep only this recipe's results. Give a name, hash or file."),
    ] = None,
    categories: Annotated[_Names, _names("--category", "Keep only clips in this category.")] = None,
    without_categories: Annotated[_Names, _names("--without-category", "Leave out clips in this category.")] = None,
    flags: Annotated[_Names, _names("--flag", "Keep only results with this flag.")] = None,
    without_flags: Annotated[_Names, _names("--without-flag", "Leave out results with this flag.")] = None,
    min_confidence: Annotated[float | None, _bound("confidence", "least")] = None,
    max_confidence: Annotated[float | None, _bound("confidence", "most")] = None,
    min_support: Annotated[float | None, _bound("support for a claim", "least")] = None,
    max_support: Annotated[float | None, _bound("support for a claim", "most")] = None,
    skipped: Annotated[
        bool, typer.Option("--skipped", help="Also keep clips that a recipe's skip rule matched. They have no answers.")
    ] = False,
) -> Filters:
    return Filters(
        recipe=recipe,
        categories=categories or (),
        without_categories=without_categories or (),
        flags=flags or (),
        without_flags=without_flags or (),
        min_confidence=min_confidence,
        max_confidence=max_confidence,
        min_support=min_support,
        max_support=max_support,
        skipped=skipped,
    )
