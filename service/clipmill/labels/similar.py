"""Choose rows by their embeddings: `--like` ranks them by a text, and `--distinct` keeps one of each group."""

import numpy as np
import pyarrow as pa

from clipmill.errors import ConfigError
from clipmill.labels.neighbours import group
from clipmill.labels.vectors import Embeddings, Floats, Vectors
from clipmill.progress import warn
from clipmill.schema.result import ModelName
from clipmill.settings import Settings
from clipmill.settings.engine import EngineSettings

_LISTED = 5
# Without an overlay, then the largest, then the longest. The hash spreads the rest evenly, whatever the source's order.
_BEST_FIRST = """
    coalesce(list_max([one.overlay FOR one IN map_values(d.scores)]), 0) > 0.5,
    d.video.width * d.video.height DESC NULLS LAST, end_frame - start_frame DESC,
    md5_number(job_id), recipe_hash, model, revision
"""
_DETAILS = """json_transform(doc, '{"details": {
    "scores": "MAP(VARCHAR, STRUCT(overlay DOUBLE))", "video": {"width": "DOUBLE", "height": "DOUBLE"}
}}').details AS d"""


def text_vector(text: str, model: ModelName, settings: Settings) -> Floats:
    """Through the engine that the settings give this model, or else through transformers, at the vectors' revision."""
    from clipmill.engines import embed_text

    entries = (each for each in settings.engines.values() if each.model == model.name)
    engine = next(entries, None) or EngineSettings(kind="transformers", model=model.name)
    if engine.kind == "transformers" and model.revision:
        engine = engine.model_copy(update={"args": engine.args | {"revision": model.revision}})
    try:
        return np.array(embed_text(engine, text), np.float32)
    except ConfigError as error:
        raise ConfigError(
            f"--like needs {model.name}, which made the vectors; an entry of the setting `models` can say where it "
            f"runs. {error}"
        ) from None


def define_nearness(embeddings: Embeddings, table: str, query: Floats) -> None:
    """Makes a table of the `position` and `similarity` of each row that has a vector. All are compared."""
    positions, similarities = [np.empty(0, np.int64)], [np.empty(0, np.float32)]
    for some, vectors in embeddings.batches():
        if vectors.shape[1] != len(query):
            raise ConfigError(
                f"--like: {embeddings.model.name} gives {len(query)} numbers, and the rows' vectors have "
                f"{vectors.shape[1]}; set it up in `models` as it was when it made them"
            )
        positions.append(some)
        # Unlike a matrix product, this rounds a row alike wherever it stands.
        similarities.append(np.einsum("ij,j->i", vectors, query))
    found = {"position": np.concatenate(positions), "similarity": np.concatenate(similarities).astype(float).round(6)}
    _refuse_none(embeddings, "--like", len(found["position"]))
    if lacking := embeddings.lacking(len(found["position"])):
        warn(f"--like: left out for having no {embeddings.task!r} to compare: {lacking:,}")
    embeddings.scratch.database.from_arrow(pa.table(found)).create(table)


def best_first(embeddings: Embeddings, nearness: str | None = None) -> Vectors:
    """In the order in which `--distinct` keeps them. With `--like`, the nearest is the best."""
    rows = f"(SELECT * EXCLUDE doc, {_DETAILS} FROM {embeddings.rows})"
    if nearness:
        rows = f"{rows} JOIN {nearness} USING (position)"
    return Vectors(
        embeddings, f"SELECT position FROM {rows} ORDER BY {'similarity DESC,' * bool(nearness)} {_BEST_FIRST}"
    )


def define_groups(embeddings: Embeddings, table: str, least: float, nearness: str | None) -> None:
    """Makes a table of the `position` and `job_id` of each row that gives way, and the position of its `keeper`."""
    scratch, vectors = embeddings.scratch, best_first(embeddings, nearness)
    _refuse_none(embeddings, "--distinct", len(vectors))
    if vectors.lacking and not nearness:
        warn(f"--distinct: kept unchecked for having no {embeddings.task!r} to compare: {vectors.lacking:,}")
    keepers = vectors.positions[group(vectors, least)[0]]
    pairs = pa.table({"position": vectors.positions, "keeper": keepers}).filter(keepers != vectors.positions)
    scratch.database.from_arrow(pairs).create(f"{table}_pairs")
    ids = f"(SELECT position, job_id FROM {embeddings.rows})"
    scratch.table(table, f"FROM {ids} JOIN {table}_pairs USING (position)")
    _list_groups(embeddings, table, least)


def _list_groups(embeddings: Embeddings, table: str, least: float) -> None:
    [dropped, groups] = embeddings.scratch.one(f"SELECT count(*), count(DISTINCT keeper) FROM {table}")
    where = "; a kept row's details.similar_jobs lists its group" * bool(groups)
    warn(f"--distinct {least:g}: left out as similar to a kept clip: {dropped:,}; groups: {groups:,}{where}")
    largest = embeddings.scratch.query(f"""
        SELECT job_id, size, others FROM {embeddings.rows} JOIN (
            SELECT keeper AS position, count(*) AS size, min(job_id, {_LISTED}) AS others FROM {table} GROUP BY keeper
        ) USING (position) ORDER BY size DESC, job_id LIMIT {_LISTED}
    """)
    for job_id, size, others in largest:
        more = f" and {size - len(others):,} more" * (size > len(others))
        warn(f"  {job_id} stands for {', '.join(others)}{more}")


def _refuse_none(embeddings: Embeddings, flag: str, count: int) -> None:
    if not count:
        raise ConfigError(f"{flag}: the rows have lost the vectors of {embeddings.task!r}; use the file that has them")
