"""The options that choose among results, for every command that hands them on."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from clipmill.campaign.export import Filters


def _names(flag: str, meaning: str) -> Any:
    return Annotated[list[str] | None, typer.Option(flag, metavar="NAME", help=f"{meaning} May be repeated.")]


def _probability(meaning: str) -> Any:
    return Annotated[float | None, typer.Option(min=0, max=1, metavar="P", help=meaning)]


_OPTIONS = {
    "recipe": Annotated[
        str | None, typer.Option("--recipe", metavar="RECIPE", help="Only this recipe's results: a name, hash or file.")
    ],
    "categories": _names("--category", "Only clips whose latest result has this category."),
    "without_categories": _names("--without-category", "No clips whose latest result has this category."),
    "flags": _names("--flag", "Only results with this flag."),
    "without_flags": _names("--without-flag", "No results with this flag."),
    "min_confidence": _probability("At least this confident."),
    "max_confidence": _probability("At most this confident."),
    "min_support": _probability("The weakest claim has at least this support."),
    "max_support": _probability("The weakest claim has at most this support."),
    "skipped": Annotated[bool, typer.Option("--skipped", help="Keep the clips that a recipe's skip rules ended.")],
}


def with_filters(command: Callable[..., None]) -> Callable[..., None]:
    """Below `@app.command()`, this puts the options in the place of the command's parameter `filters`."""

    @functools.wraps(command)
    def run(**given: Any) -> None:
        values = {name: given.pop(name) for name in _OPTIONS}
        command(filters=Filters(**{name: value for name, value in values.items() if value is not None}), **given)

    named = inspect.Parameter.KEYWORD_ONLY
    options = [
        inspect.Parameter(name, named, default=False if name == "skipped" else None, annotation=kind)
        for name, kind in _OPTIONS.items()
    ]
    parameters = []
    for parameter in inspect.signature(command).parameters.values():
        parameters += options if parameter.name == "filters" else [parameter.replace(kind=named)]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run
