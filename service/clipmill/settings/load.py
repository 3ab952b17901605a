"""Read the settings from flags, the environment and a YAML file."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic._internal._utils import deep_update  # What pydantic-settings merges its own sources with.
from pydantic.fields import FieldInfo
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from clipmill.errors import ConfigError
from clipmill.nearest import unknown
from clipmill.redact import hide_parameters
from clipmill.schema.parse import explain
from clipmill.settings import Settings
from clipmill.settings.section import Section
from clipmill.settings.yaml_file import read_yaml

_PREFIX = "CLIPMILL_"
_CONFIG = "CLIPMILL_CONFIG"
# Kubernetes adds such variables for each Service whose name starts with `clipmill`.
_SERVICE_LINK = re.compile(r"\w+_(SERVICE_(HOST|PORT)\w*=.*|PORT=\w+://.*|PORT_\d+_\w+=.*)")
_IPV6_AND_PORT = re.compile(r"\[[0-9a-fA-F:.]+\]:\d")


class _FromEnvironment(BaseSettings, Settings):
    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_nested_delimiter="__")


def load_settings(config: Path | None = None, overrides: Sequence[str | dict[str, Any]] = ()) -> Settings:
    """An override is `KEY=VALUE`, or a mapping like the file's. Raises ConfigError, naming the key and the reason."""
    if config is None and os.environ.get(_CONFIG):
        config = Path(os.environ[_CONFIG])
    given = (_from_flag(each) if isinstance(each, str) else each for each in overrides)
    values = deep_update(read_yaml(config) if config else {}, _from_environment(), *given)
    if misplaced := sorted(values.keys() & {"sampling", "tasks"}):
        raise ConfigError(f"{misplaced[0]!r} is no setting: put it in a recipe file, and give that as recipe=PATH")
    try:
        settings = Settings.model_validate(values)
    except ValidationError as error:
        raise ConfigError(f"wrong settings: {explain(error)}") from None
    hide_parameters(settings.sources.secret_parameters)
    return settings


def setting_fields(
    section: type[Section] = Settings, path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], FieldInfo]]:
    """Each setting, with its path of keys."""
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from setting_fields(field.annotation, (*path, name))
        else:
            yield (*path, name), field


def variable_name(path: Sequence[str]) -> str:
    return _PREFIX + "__".join(path).upper()


def _from_environment() -> dict[str, Any]:
    # pydantic-settings passes over a variable whose first key it does not know.
    for name, value in ((name.upper(), value) for name, value in os.environ.items()):
        first_key = name.removeprefix(_PREFIX).partition("__")[0].lower()
        ours = name.startswith(_PREFIX) and name != _CONFIG and not _SERVICE_LINK.fullmatch(f"{name}={value}")
        if ours and first_key not in Settings.model_fields:
            known = [_CONFIG.lower(), *(variable_name(path).lower() for path, _ in setting_fields())]
            raise ConfigError(re.sub("clipmill_\\w*", lambda m: m[0].upper(), unknown("variable", name, known)))
    try:
        values = EnvSettingsSource(_FromEnvironment)()
    except (SettingsError, RecursionError) as error:
        raise ConfigError(f"{error}: a list or a mapping in a variable must be JSON") from None
    for name, text in os.environ.items():
        if re.match(r"CLIPMILL_(ENGINE|MODELS__.+?)__ARGS__", name.upper()):
            values = deep_update(values, _nested(name.lower().split("_", 1)[1].split("__"), _guessed(text)))
    return values


def _from_flag(override: str) -> dict[str, Any]:
    key, equals, text = override.partition("=")
    if not equals:
        raise ConfigError(f"--set takes KEY=VALUE, such as engine.kind=openai, not {key!r}")
    value: Any = text
    if (text.startswith(("[", "{")) and not _IPV6_AND_PORT.match(text)) or text == "null":
        try:
            value = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"--set {key}: the value is not JSON: {error}") from None
    elif re.match(r"(engine|models\.[^.]+)\.args\.", key):
        value = _guessed(text)
    return _nested(key.split("."), value)


def _nested(path: Sequence[str], value: Any) -> dict[str, Any]:
    return {path[0]: _nested(path[1:], value) if path[1:] else value}


def _guessed(text: str) -> Any:
    """Engine arguments have no declared type, so `4096` and `true` are read as JSON and the rest as text."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
