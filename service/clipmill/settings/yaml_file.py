"""Read a YAML file that a person wrote."""

from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from clipmill.errors import ConfigError

MOST_LEVELS = 100
_MOST_CHARACTERS = 2_000_000


class _StrictLoader(yaml.SafeLoader):
    """PyYAML bounds neither depth nor aliases, and lets the later of two equal keys win in silence."""

    def __init__(self, stream: bytes) -> None:
        super().__init__(stream)
        self._depth = 0
        self._sizes: dict[yaml.Node, tuple[int, int]] = {}  # levels and characters, with each alias written out

    def compose_node(self, parent: Any, index: Any) -> Any:
        mark, is_alias = self.peek_event().start_mark, self.check_event(yaml.AliasEvent)  # type: ignore[no-untyped-call]
        self._depth += 1
        node = super().compose_node(parent, index) if self._depth <= MOST_LEVELS else None
        self._depth -= 1
        if isinstance(node, yaml.ScalarNode):
            self._sizes[node] = 1, len(node.value) + 1
        elif node and not is_alias:
            items = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
            sizes = [(0, 0), *(self._sizes[item] for item in items)]
            self._sizes[node] = 1 + max(levels for levels, _ in sizes), 1 + sum(size for _, size in sizes)
        # An alias of no known size stands inside its own anchor.
        if node is None or node not in self._sizes or self._sizes[node][0] > MOST_LEVELS:
            problem = f"it is nested more than {MOST_LEVELS} levels deep"
        elif self._sizes[node][1] > _MOST_CHARACTERS:
            problem = f"with each alias written out, it has more than {_MOST_CHARACTERS:,} characters"
        else:
            return node
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)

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
