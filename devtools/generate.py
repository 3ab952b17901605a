"""Write the files that are derived from the code: `python -m devtools.generate`."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from clipmill.recipes import Sampling, Task
from clipmill.recipes.kinds.embed import EmbedOptions, TextPair
from clipmill.recipes.kinds.events import EventOptions
from clipmill.recipes.kinds.transcribe import TranscribeOptions
from clipmill.recipes.options import Checks, GenerationOptions
from clipmill.recipes.taxonomy import Category, SubTag
from clipmill.recipes.verify import Verify
from clipmill.recipes.when import Condition
from clipmill.settings.load import setting_fields, variable_name
from clipmill.settings.sources import StoreSettings
from devtools import chart, commands, monitoring, schemas
from devtools.places import ROOT

_MARK = "<!-- `make generate` writes what follows. -->\n"


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = to_jsonable_python(field.get_default(call_default_factory=True))
    text = value if isinstance(value, str) else json.dumps(value)
    return "none" if value in (None, [], {}, "") else "built in" if len(text) > 60 else f"`{text}`"


def _choices(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for inner in get_args(annotation) for choice in _choices(inner)]


def _table(heading: str, rows: Iterable[tuple[str, FieldInfo]], first_column: str = "Key") -> str:
    lines = [f"\n{heading}\n", f"| {first_column} | Default | Meaning |", "| --- | --- | --- |"]
    for name, field in rows:
        meaning = " ".join(field.description.split()).replace("|", "\\|")
        if choices := _choices(field.annotation):
            meaning += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
        lines.append(f"| `{name}` | {_default(field)} | {meaning} |")
    return "\n".join(lines) + "\n"


def _keys(model: type[BaseModel]) -> list[tuple[str, FieldInfo]]:
    return [(field.alias or name, field) for name, field in model.model_fields.items() if field.description]


def _settings_reference() -> str:
    sections: dict[str, list[tuple[str, FieldInfo]]] = {}
    for path, field in setting_fields():
        sections.setdefault(path[0], []).append((variable_name(path), field))
    tables = [_table(f"## `{name}`", rows, "Variable") for name, rows in sections.items()]
    return "".join(tables) + _table("## Each of `sources.stores`", _keys(StoreSettings))


def _recipe_reference() -> str:
    parts = {
        "`sampling`": Sampling,
        "A task": Task,
        "A task's `generation`": GenerationOptions,
        "A task's `checks`": Checks,
        "A task's `events`": EventOptions,
        "A task's `transcribe`": TranscribeOptions,
        "A task's `embed`": EmbedOptions,
        "A pair of texts": TextPair,
        "A task's `verify`": Verify,
        "A condition of `when`": Condition,
        "A category": Category,
        "A sub-tag": SubTag,
    }
    return "".join(_table(f"### {title}", _keys(model)) for title, model in parts.items())


def _page(name: str, generated: str) -> tuple[Path, str]:
    path = ROOT / "docs" / "reference" / name
    return path, path.read_text(encoding="utf-8").partition(_MARK)[0] + _MARK + generated


def _json(name: str, document: dict[str, Any]) -> tuple[Path, str]:
    return ROOT / f"{name}.json", json.dumps(document, indent=2, ensure_ascii=False) + "\n"


def generated_files() -> dict[Path, str]:
    return dict(
        [
            _json("schemas/job", schemas.job_schema()),
            _json("schemas/result", schemas.result_schema()),
            _json("schemas/failure", schemas.failure_schema()),
            _json("schemas/dead-letter", schemas.dead_letter_schema()),
            _json("schemas/recipe", schemas.recipe_schema()),
            _json("schemas/asyncapi", schemas.asyncapi()),
            _json("helm/values.schema", chart.values_schema()),
            _json("helm/files/recipe-keys", chart.recipe_keys()),
            _json("helm/files/dashboard", monitoring.dashboard()),
            _page("commands.md", commands.commands_reference()),
            _page("metrics.md", monitoring.metrics_reference()),
            _page("settings.md", _settings_reference()),
            _page("recipes.md", _recipe_reference()),
        ]
    )


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text, encoding="utf-8")
