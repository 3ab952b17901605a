"""The schema of the chart's values, and the keys of a recipe. With them Helm refuses a misspelt name."""

from typing import Any, get_args, get_origin

from pydantic import SecretStr

from clipmill.recipes import Recipe
from clipmill.recipes.skip import NUMBERS, Rule
from clipmill.settings import Settings
from clipmill.settings.section import Section

_TEXT = {"type": "string"}
_NAME = {"type": "string", "minLength": 1}
_SWITCH = {"type": "boolean"}
_MAPPING = {"type": "object"}
_LABELS = {"type": "object", "additionalProperties": _TEXT}
_WORDS = {"type": "array", "items": _TEXT}
_OBJECTS = {"type": "array", "items": _MAPPING}
# Helm shows the pattern that a value fails, so the pattern carries the advice.
_SECRET = {"type": "string", "pattern": "^this is a secret: give it through env or envFrom$"}


def _from(least: int) -> dict[str, Any]:
    return {"type": "integer", "minimum": least}


def _only(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "additionalProperties": False, "properties": properties}


def _setting(annotation: Any) -> dict[str, Any]:
    """Only names are checked: the worker checks the values, and says more about them than Helm can."""
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return _only(**{name: _setting(field.annotation) for name, field in annotation.model_fields.items()})
    for inner in get_args(annotation):
        if inner is SecretStr:
            return _SECRET
        if isinstance(inner, type) and issubclass(inner, Section):
            return {"type": "object", "additionalProperties": _setting(inner)}
    return {}


def _settings() -> dict[str, Any]:
    schema = _setting(Settings)
    read_by_the_chart = {
        ("engine", "tensor_parallel_size"): _from(1),
        ("engine", "args"): _MAPPING,
        ("http", "port"): _from(1),
        ("worker", "drain_seconds"): {"type": "number", "minimum": 0},
    }
    for (section, name), rule in read_by_the_chart.items():
        schema["properties"][section]["properties"][name] = rule
        schema["properties"][section].setdefault("required", []).append(name)
    schema["properties"]["kafka"]["properties"]["prefix"] = _NAME
    return schema


def _servers() -> dict[str, Any]:
    server = _only(model=_NAME, gpus=_from(1), replicas=_from(0), resources=_MAPPING, args=_WORDS, env=_OBJECTS)
    taken = ["engine", "worker", "splitter", "sink", "pack", "topics", "replay"]
    names = {"pattern": "^[a-z]([a-z0-9-]{0,16}[a-z0-9])?$", "not": {"enum": taken}}
    return {"type": "object", "propertyNames": names, "additionalProperties": server | {"required": ["model"]}}


def values_schema() -> dict[str, Any]:
    image = _only(repository=_NAME, tag=_TEXT, pullPolicy={"enum": ["Always", "IfNotPresent", "Never"]})
    scaling = {"enabled": _SWITCH, "minReplicas": _from(0), "maxReplicas": _from(1), "lagThreshold": _from(1)}
    placement = {"nodeSelector": _LABELS, "tolerations": _OBJECTS, "affinity": _MAPPING}
    on_cpus = {"enabled": _SWITCH, "resources": _MAPPING, "image": image, "env": _OBJECTS, **placement}
    values = _only(
        image=image,
        imagePullSecrets=_OBJECTS,
        settings=_settings(),
        recipe=_TEXT,
        servers=_servers(),
        env=_OBJECTS,
        envFrom=_OBJECTS,
        volumes=_OBJECTS,
        volumeMounts=_OBJECTS,
        replicas=_from(0),
        maxUnavailable={"type": ["integer", "string"], "minimum": 1, "pattern": "^[1-9][0-9]*%$"},
        startupSeconds=_from(10),
        resources=_MAPPING,
        gpuResource=_TEXT,
        sharedMemory=_NAME,
        modelCache=_MAPPING,
        compileCache=_MAPPING,
        **placement,
        runtimeClassName=_TEXT,
        priorityClassName=_TEXT,
        serviceAccountName=_TEXT,
        podLabels=_LABELS,
        podAnnotations=_LABELS,
        podSecurityContext=_MAPPING,
        securityContext=_MAPPING,
        topics=_only(create=_SWITCH, partitions=_from(1), replicationFactor=_from(0)),
        replay=_only(enabled=_SWITCH, schedule=_TEXT, args=_WORDS),
        autoscaling=_only(**scaling, triggerAuthentication=_TEXT, triggerMetadata=_LABELS),
        splitter=_only(**on_cpus, replicas=_from(0), autoscaling=_only(**scaling)),
        sink=_only(**on_cpus, url=_TEXT, rollSize=_NAME, rollSeconds=_from(1), replicas=_from(0)),
        pack=_only(**on_cpus, labels=_TEXT, out=_TEXT, parts=_from(1), args=_WORDS),
        monitoring=_only(podMonitor=_SWITCH, alerts=_SWITCH, dashboard=_SWITCH, labels=_LABELS),
        networkPolicy=_only(enabled=_SWITCH, metricsFrom=_OBJECTS, egress=_OBJECTS),
        **{"global": _MAPPING},  # Helm adds it to a chart that is another's dependency.
    )
    return {"$schema": "http://json-schema.org/draft-07/schema#", **values}


def recipe_keys() -> dict[str, Any]:
    """A tree of keys, in which `*` stands for the user's own names. Whatever is below an empty node is not checked."""
    return _keys(Recipe) | {"extends": {}, "skip": dict.fromkeys(NUMBERS, _keys(Rule))}


def _keys(annotation: Any) -> dict[str, Any]:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return {field.alias or name: _keys(field.annotation) for name, field in annotation.model_fields.items()}
    inner = next(filter(None, map(_keys, get_args(annotation))), {})
    return {"*": inner} if inner and get_origin(annotation) is dict else inner
