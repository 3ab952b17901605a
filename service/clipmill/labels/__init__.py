"""A clip's labels are the newest answer to each task. One DuckDB view holds that rule, and every reader queries it."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import duckdb


def labels(
    source: str | Path | None = None,
    *,
    where: str | None = None,
    limit: int | None = None,
    per: str | None = None,
    seed: int = 0,
    like: str | None = None,
    distinct: float | None = None,
    embedding: str | None = None,
    recipe: str | Path | None = None,
    skipped: bool = False,
    history: bool = False,
    partial: bool = False,
    config: str | Path | None = None,
) -> "duckdb.DuckDBPyRelation":
    """One row for each clip, from a file of results, a sink's folder or, without a source, Kafka.

    The keywords are the flags of `clipmill export`, and `config` is a YAML file of settings. The rows lie under TMPDIR
    for as long as the relation, or one made from it, is in use. Raises ClipmillError.
    """
    # Every decoder process imports this package, and none of them needs DuckDB.
    from clipmill.labels.reading import labels_relation
    from clipmill.labels.selection import Selection
    from clipmill.settings.load import load_settings

    named = None if recipe is None else str(recipe)
    chosen = Selection(
        where, limit, per, seed, like, distinct, embedding, recipe=named, skipped=skipped, partial=partial
    )
    return labels_relation(source, load_settings(Path(config) if config else None, []), chosen, history=history)
