"""List clipmill's public surface, one name a line. `tests/release/` holds each release's list.

python -m devtools.surface > tests/release/surface-VERSION.txt
"""

import inspect
import json
from collections.abc import Iterator

import typer
import yaml

import clipmill
from clipmill.cli import app
from clipmill.errors import Code
from clipmill.services.catalogue import Metric
from clipmill.settings.load import setting_fields
from devtools.places import ROOT


def surface() -> list[str]:
    settings = (f"setting {'.'.join(path)}" for path, _ in setting_fields())
    values = _chart_values(yaml.safe_load((ROOT / "helm" / "values.yaml").read_text()), "chart ")
    # The chart also takes values that have no default, such as any of the settings.
    declared = _declared_values(json.loads((ROOT / "helm" / "values.schema.json").read_text()), "chart ")
    commands = _commands(typer.main.get_command(app), "command clipmill")
    return sorted(
        {*commands, *settings, *_metrics(), *values, *declared, *_python(), *(f"code {code}" for code in Code)}
    )


def _commands(command, path: str) -> Iterator[str]:
    yield path
    for parameter in command.params:
        if parameter.param_type_name == "option":
            yield from (f"{path} {flag}" for flag in (*parameter.opts, *parameter.secondary_opts))
    for name in command.list_commands(None) if hasattr(command, "list_commands") else ():
        yield from _commands(command.get_command(None, name), f"{path} {name}")


def _metrics() -> Iterator[str]:
    for metric in Metric:
        entry = metric.value
        yield f"metric {metric.full_name} {entry.kind}"
        yield from (f"metric {metric.full_name} {entry.label}={value}" for value in entry.values)


def _chart_values(values: dict, prefix: str) -> Iterator[str]:
    for key, value in values.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from _chart_values(value, f"{prefix}{key}.")


def _declared_values(schema: dict, prefix: str) -> Iterator[str]:
    for key, inner in schema.get("properties", {}).items():
        yield prefix + key
        yield from _declared_values(inner, f"{prefix}{key}.")


def _python() -> Iterator[str]:
    for name in clipmill.__all__:
        kind = getattr(clipmill, name)
        yield f"python {name}"
        yield from (f"python {name}.{field}" for field in getattr(kind, "model_fields", ()))
        for member in (
            member for member in vars(kind) if member == "__init__" or not member.startswith(("_", "model_"))
        ):
            yield f"python {name}.{member}"
            if callable(method := getattr(kind, member)):
                parameters = [parameter for parameter in inspect.signature(method).parameters if parameter != "self"]
                yield from (f"python {name}.{member}({parameter})" for parameter in parameters)


if __name__ == "__main__":
    print("\n".join(surface()))
