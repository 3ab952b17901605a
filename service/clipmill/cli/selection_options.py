"""The options that choose among the labels, for every command that reads them."""

from typing import Annotated, Any

import typer

from clipmill.cli.option_group import option_group
from clipmill.labels.selection import Selection


def _names(flag: str, keeps: str) -> Any:
    return typer.Option(flag, metavar="NAME", help=f"{keeps} May be repeated.")


def _bound(score: str, side: str) -> Any:
    return typer.Option(min=0, max=1, metavar="P", help=f"Keep only rows whose lowest {score} is at {side} P.")


_Names = list[str] | None
Partial = Annotated[bool, typer.Option("--partial", help="Go on, with status 0, although some clips are missing.")]


@option_group("selection")
def with_selection(
    where: Annotated[
        str | None,
        typer.Option(
            metavar="SQL", help='Keep only rows for which this DuckDB expression holds, such as "metadata.shard = 7".'
        ),
    ] = None,
    limit: Annotated[int | None, typer.Option(min=0, metavar="N", help="Draw N of the rows at random.")] = None,
    per: Annotated[
        str | None, typer.Option(metavar="PATH", help="With --limit, draw N rows for each value of this path.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Another seed gives another draw.")] = 0,
    like: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="With --limit, keep the clips whose embedding is nearest to this."),
    ] = None,
    distinct: Annotated[
        float | None,
        typer.Option(metavar="S", help="Keep one clip of each group whose embeddings are this similar, such as 0.95."),
    ] = None,
    embedding: Annotated[
        str | None, typer.Option(metavar="TASK", help="Whose vectors to compare, if the rows have several embeddings.")
    ] = None,
    recipe: Annotated[
        str | None,
        typer.Option("--recipe", metavar="RECIPE", help="Use only this recipe's results. Give a name, hash or file."),
    ] = None,
    categories: Annotated[_Names, _names("--category", "Keep only clips in this category.")] = None,
    without_categories: Annotated[_Names, _names("--without-category", "Leave out clips in this category.")] = None,
    flags: Annotated[_Names, _names("--flag", "Keep only rows with this flag.")] = None,
    without_flags: Annotated[_Names, _names("--without-flag", "Leave out rows with this flag.")] = None,
    min_confidence: Annotated[float | None, _bound("confidence", "least")] = None,
    max_confidence: Annotated[float | None, _bound("confidence", "most")] = None,
    min_support: Annotated[float | None, _bound("support for a claim", "least")] = None,
    max_support: Annotated[float | None, _bound("support for a claim", "most")] = None,
    skipped: Annotated[
        bool, typer.Option("--skipped", help="Also keep clips that a recipe's skip rule matched. They have no answers.")
    ] = False,
    partial: Partial = False,
) -> Selection:
    return Selection(
        where=where,
        limit=limit,
        per=per,
        seed=seed,
        like=like,
        distinct=distinct,
        embedding=embedding,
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
        partial=partial,
    )
