"""Read a YAML file that a person wrote."""

from pathlib import Path
from typing import Any

import yaml

from clipmill.errors import ConfigError


class _StrictLoader(yaml.SafeLoader):
    """PyYAML lets the later of two equal keys win in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} appears twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _WordLoader(_StrictLoader):
    """As in YAML 1.2, only `true` and `false` are booleans."""


_WordLoader.add_constructor(
    "tag:yaml.org,2002:bool", lambda _, node: {"true": True, "false": False}.get(node.value.lower(), node.value)
)


def read_yaml(path: Path, *, yes_and_no_are_words: bool = False) -> dict[str, Any]:
    """A YAML file that holds a mapping, in UTF-8 or UTF-16. Errors quote none of it, since it may hold secrets."""
    try:
        values = yaml.load(path.read_bytes(), _WordLoader if yes_and_no_are_words else _StrictLoader)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ConfigError(f"{path}: {line}{error.problem}") from None
    except (yaml.YAMLError, ValueError):
        raise ConfigError(f"{path}: this is not YAML text in UTF-8; save it as UTF-8") from None
    if not isinstance(values, dict | None):
        raise ConfigError(f"{path}: expected lines of `key: value`")
    return values or {}
