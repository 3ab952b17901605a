"""The vectors by which rows are compared: those of one task and one model, checked, and scaled to length 1."""

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from clipmill.errors import ConfigError
from clipmill.labels.stored_vectors import StoredVectors
from clipmill.nearest import unknown
from clipmill.progress import meter
from clipmill.schema.result import ModelName
from clipmill.scratch import Scratch, literal, no_room

Floats = npt.NDArray[np.float32]
Integers = npt.NDArray[np.int64]

_BATCH_ROWS = 4096
_MOST_LISTED = 8


@dataclass(frozen=True)
class Embeddings:
    """One task's answers in the view `rows`."""

    scratch: Scratch
    stored: StoredVectors
    rows: str
    task: str
    model: ModelName

    def batches(self) -> Iterator[tuple[Integers, Floats]]:
        """The positions and vectors of the rows that have one, in no order."""
        named = f"(SELECT position FROM {self.rows} WHERE map_contains(embedded, {literal(self.task)}))"
        sql = f"SELECT position, vector FROM {self.stored.of(self.task)} SEMI JOIN {named} USING (position)"
        width = None
        with self.scratch.connect() as cursor, meter("reading vectors") as progress:
            for read in cursor.sql(sql).to_arrow_reader(_BATCH_ROWS) or ():
                if not (batch := read.drop_null() if read["vector"].null_count else read).num_rows:
                    continue
                positions = batch["position"].to_numpy().copy()  # A view would keep the whole batch in memory.
                widths = batch["vector"].value_lengths().to_numpy()
                width = width or widths[0]
                self._refuse(positions[widths != width], f"is not as long as another, which has {width} numbers")
                vectors = batch["vector"].flatten().to_numpy(zero_copy_only=False).reshape(len(positions), width)
                lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
                self._refuse(positions[~np.isfinite(lengths) | (lengths == 0)], "is zero, or holds what is no number")
                yield positions, vectors / lengths[:, None]
                progress.update(len(positions))

    def lacking(self, found: int) -> int:
        """How many rows have answers, but are not among those that were found to have a vector."""
        answered = "code IS NULL AND (skipped IS NULL OR embedded IS NOT NULL)"
        return int(self.scratch.one(f"SELECT count(*) FROM {self.rows} WHERE {answered}")[0]) - found

    def _refuse(self, positions: Integers, fault: str) -> None:
        for position in positions[:1]:
            [job_id] = self.scratch.one(f"SELECT job_id FROM {self.rows} WHERE position = {position}")
            raise ConfigError(
                f"the {self.task!r} of the job {job_id!r} {fault}; label that clip again, or leave it out with --where"
            )


def embeddings_of(scratch: Scratch, stored: StoredVectors, rows: str, task: str | None) -> Embeddings | None:
    """Of this task or else of the only one. None if no row names a vector. Those of two models are refused."""
    entries = f"SELECT unnest(map_entries(embedded), recursive := true) FROM {rows}"
    found = [*scratch.query(f"SELECT key, name, revision, count(*) FROM ({entries}) GROUP BY ALL ORDER BY ALL")]
    if not (tasks := sorted({key for key, *_ in found})):
        return None
    if task is not None and task not in tasks:
        raise ConfigError(f"--embedding: {unknown('task', task, tasks)}")
    if task is None and tasks[1:]:
        listed = ", ".join(f"{key} ({name})" for key, name, *_ in found[:_MOST_LISTED])
        raise ConfigError(f"the rows have the embeddings of several tasks: {listed}; choose one with --embedding TASK")
    task = task or tasks[0]
    [(name, revision, _), *others] = models = [made for key, *made in found if key == task]
    if others or name is None:
        listed = ", ".join(f"{n:,} by {by}{f'@{at}' if at else ''}" for by, at, n in models[:_MOST_LISTED])
        step, value = ("name", name) if any(by != name for by, *_ in others) else ("revision", revision)
        raise ConfigError(
            f"the vectors of different models cannot be compared, and {task!r} has {listed}; embed the clips again "
            f"""with one model, or choose one: --where "details.embedded_by.{task}.{step} = '{value}'\""""
        )
    return Embeddings(scratch, stored, rows, task, ModelName(name=name, revision=revision))


class Vectors:
    """Numbered from 0 in the order that a query of `position` gives, and kept on disk."""

    def __init__(self, embeddings: Embeddings, order: str) -> None:
        self._file = tempfile.TemporaryFile(dir=embeddings.scratch.folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.width, written = 0, [np.empty(0, np.int64)]
        try:
            for positions, vectors in embeddings.batches():
                self.width = vectors.shape[1]
                self._file.write(vectors.data)
                written.append(positions)
            self._file.flush()
        except OSError as error:
            raise no_room(error) from None
        ordered = np.asarray(embeddings.scratch.database.sql(order).fetchnumpy()["position"], np.int64)
        _, in_order, in_file = np.intersect1d(ordered, np.concatenate(written), True, return_indices=True)
        self.positions: Integers = ordered[np.sort(in_order)]
        self._slots = in_file[np.argsort(in_order)]
        self.lacking = embeddings.lacking(len(self))

    def __len__(self) -> int:
        return len(self.positions)

    def read(self, numbers: Integers) -> Floats:
        """Not through a memory map, whose pages would all count as the process's memory."""
        vectors = np.empty((len(numbers), self.width), np.float32)
        offsets, file = self._slots[numbers] * vectors.itemsize * self.width, self._file.fileno()
        for vector, offset in zip(vectors, offsets.tolist(), strict=True):
            os.preadv(file, [vector.data], offset)
        return vectors

    def blocks(self, size: int, numbers: Integers | None = None) -> Iterable[tuple[Integers, Floats]]:
        """These or all, with their numbers."""
        wanted = np.arange(len(self)) if numbers is None else numbers
        return ((some := wanted[start : start + size], self.read(some)) for start in range(0, len(wanted), size))

    def spread(self, count: int) -> Integers:
        """At most this many numbers, at even steps."""
        return np.linspace(0, len(self), min(count, len(self)), endpoint=False).astype(np.int64)
