"""A sink's folder: its files of results, and the hidden ones that all its sinks must agree on."""

import hashlib
import json
import re
import secrets
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import structlog

from clipmill.errors import ConfigError
from clipmill.kafka import Record
from clipmill.kafka.dlq.letters import json_object
from clipmill.kafka.results import result_of
from clipmill.labels.known_recipes import known_recipes
from clipmill.labels.sink_listing import SINK_STATE
from clipmill.labels.sink_table import TableBuilder, sink_schema, union_schema
from clipmill.recipes import load_recipe
from clipmill.settings import Settings
from clipmill.storage.output import Location

# It sorts before every hash.
_ALL_COLUMNS = "recipe=-/columns.parquet"
_PLAIN_HASH = re.compile(r"[0-9a-z]{1,64}")
_COMPACT_BYTES = 2 << 20
_GROUP_ROWS = 20_000

log = structlog.get_logger()


class SinkFolder:
    """Opening a folder for the first time gives it a consumer group of its own, so that it gets every result."""

    def __init__(self, location: Location, settings: Settings) -> None:
        self._location, self._settings = location, settings
        load_recipe(settings.recipe)  # A mistake in it would show only at the first file.
        topic = settings.kafka.results_topic
        # Not the topic's name: `datasets` takes a word such as `test` in a file's name for a split.
        self._stem = f"part-{hashlib.sha256(topic.encode()).hexdigest()[:8]}"
        self._marker = location / SINK_STATE / "topics" / topic
        self._schemas: dict[str, Any] = {}
        group = f"{settings.kafka.group_id}-sink-{secrets.token_hex(4)}"
        self._marker.create(json.dumps({"schema_version": 1, "group": group}).encode())
        self.group = self._read_group()

    def _read_group(self) -> str:
        fields = json_object(self._marker.read_bytes())
        if fields.get("schema_version") != 1 or not isinstance(group := fields.get("group"), str):
            raise ConfigError(f"{self._marker} is damaged, or is from a later release; restore it, or upgrade clipmill")
        return group

    def last_ranges(self) -> dict[int, range]:
        """For each partition, the offsets that its newest files stand for."""
        name = re.compile(rf"recipe=[^/]+/{self._stem}-(\d+)-(\d+)-(\d+)\.parquet")
        found = sorted(
            tuple(map(int, match.groups())) for match in map(name.fullmatch, self._location.files()) if match
        )
        return {partition: range(start, stop) for partition, start, stop in found}

    def write(self, partition: int, offsets: range, records: Iterable[Record]) -> list[int]:
        """A file for each recipe, unless it is there. Returns the number of rows in each new one."""
        if not self._marker.is_file() or self._read_group() != self.group:
            raise ConfigError(f"{self._location} was deleted, unmounted or replaced while in use; start the sink again")
        counts = []
        for recipe, builder in self._tables(records).items():
            name = f"recipe={recipe}/{self._stem}-{partition:04}-{offsets.start:012}-{offsets.stop:012}.parquet"
            if not (file := self._location / name).is_file():
                table = builder.table()
                with file.writing() as path:
                    pq.write_table(table, path, row_group_size=_GROUP_ROWS, compression="zstd")
                log.info("wrote a file", file=name, results=table.num_rows)
                counts.append(table.num_rows)
        return counts

    def _tables(self, records: Iterable[Record]) -> dict[str, TableBuilder]:
        builders: dict[str, TableBuilder] = {}
        loose_bytes = 0
        for record in records:
            if (result := result_of(record)) is None:
                continue
            recipe = digest if _PLAIN_HASH.fullmatch(digest := result.details.recipe.hash) else "other"
            if recipe not in builders:
                builders[recipe] = TableBuilder(self._schema(recipe))
            builders[recipe].add(record)
            if (loose_bytes := loose_bytes + len(record.value or b"")) > _COMPACT_BYTES:
                loose_bytes = 0
                for builder in builders.values():
                    builder.compact()
        return builders

    def _schema(self, recipe: str) -> Any:
        """The first sink to meet a recipe decides for all, since a later one may know more, or less."""
        if recipe not in self._schemas:
            pinned = self._location / SINK_STATE / "schemas" / recipe
            if not pinned.is_file():
                if (known := known_recipes(self._settings, [recipe]).get(recipe)) is None:
                    log.warning("a recipe is unknown, so answers unlike the default's are kept as JSON", recipe=recipe)
                pinned.create(_empty_file(sink_schema(known or load_recipe("default"))))
            self._list_all_columns()
            self._schemas[recipe] = _schema_of(pinned)
        return self._schemas[recipe]

    def _list_all_columns(self) -> None:
        """pandas and `datasets` take a folder's columns from its first file, so one without rows holds them all."""
        folder = self._location / SINK_STATE / "schemas"
        listed: list[str] = []
        # Look again after writing, in case that overwrote another sink's newer list.
        while listed != (listed := [name for name in folder.files() if _PLAIN_HASH.fullmatch(name)]):
            schemas = [self._schemas.get(name) or _schema_of(folder / name) for name in listed]
            if any(schema != schemas[0] for schema in schemas):
                (self._location / _ALL_COLUMNS).write_bytes(_empty_file(union_schema(schemas)))


def _empty_file(schema: Any) -> bytes:
    file = pa.BufferOutputStream()
    pq.ParquetWriter(file, schema).close()
    return bytes(file.getvalue())


def _schema_of(file: Location) -> Any:
    try:
        return pq.read_schema(pa.BufferReader(file.read_bytes()))
    except pa.ArrowException as error:
        raise ConfigError(f"{file} is damaged ({error}); copy any Parquet file of its recipe over it") from None
