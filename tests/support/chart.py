"""Render the chart, and turn a rendered pod into a command and an environment, as a kubelet would."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from devtools.places import ROOT
from tests.support.programs import need

CHART = ROOT / "helm"
EXAMPLES = sorted((CHART / "examples").glob("*.yaml"))
INDEX_FIELD = "metadata.annotations['batch.kubernetes.io/job-completion-index']"


class Refused(Exception):
    pass


def helm(*arguments, values=None):
    """`values` is a mapping, or YAML text."""
    text = values if isinstance(values, str) else yaml.safe_dump(values or {}, allow_unicode=True)
    command = [need("helm"), *map(str, arguments), *(["--values", "-"] if values else [])]
    # Whatever cluster the person who runs the tests may have stays out of reach.
    with tempfile.TemporaryDirectory() as home:
        done = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", env={"HOME": home})
    if done.returncode:
        raise Refused(done.stdout + done.stderr)
    return done.stdout


def render(values=None, *arguments, release="clipmill"):
    """The objects, in order."""
    return [*filter(None, yaml.safe_load_all(helm("template", release, CHART, *arguments, values=values)))]


def first(objects, kind):
    return next(found for found in objects if found["kind"] == kind)


def part(objects, component):
    """The objects of one component, with the ConfigMaps that all share."""
    return [found for found in objects if found["kind"] == "ConfigMap" or f"-{component}" in found["metadata"]["name"]]


def pod_of(workload):
    spec = workload["spec"]
    return (spec["jobTemplate"]["spec"] if "jobTemplate" in spec else spec)["template"]["spec"]


class Pod:
    """A pod's container, with its volumes under `root`, and each path into a volume moved there with it."""

    def __init__(self, objects, kind, root, secrets=None, index=0):
        spec, secrets = pod_of(first(objects, kind)), secrets or {}
        [self.container] = spec["containers"]
        self._root = root
        self._mounts = {mount["mountPath"]: mount["name"] for mount in self.container["volumeMounts"]}
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        config_maps = {found["metadata"]["name"]: found["data"] for found in objects if found["kind"] == "ConfigMap"}
        for path, name in self._mounts.items():
            folder = Path(self.moved(path))
            folder.mkdir(parents=True, exist_ok=True)
            for key, text in config_maps.get(volumes[name].get("configMap", {}).get("name"), {}).items():
                (folder / key).write_bytes((self.moved(text) if key == "settings.yaml" else text).encode())

        self.environment = {"PATH": str(Path(sys.executable).parent), "AWS_EC2_METADATA_DISABLED": "true"}
        for source in self.container.get("envFrom", []):
            self.environment |= secrets[source["secretRef"]["name"]]
        for variable in self.container["env"]:
            source = variable.get("valueFrom", {})
            if secret := source.get("secretKeyRef"):
                value = secrets[secret["name"]][secret["key"]]
            elif field := source.get("fieldRef"):
                value = {INDEX_FIELD: str(index)}[field["fieldPath"]]
            else:
                value = self.moved(variable["value"])
            self.environment[variable["name"]] = value
        self.command = [self.moved(self._expanded(word)) for word in self.container["command"] + self.container["args"]]

    def _expanded(self, word):
        return re.sub(r"\$\$|\$\((\w+)\)", lambda match: self.environment[match[1]] if match[1] else "$", word)

    def moved(self, text):
        paths = "|".join(map(re.escape, self._mounts))
        return re.sub(rf'(?:^|(?<="))({paths})\b', lambda match: f"{self._root}{match[1]}", text)

    def run(self):
        done = subprocess.run(self.command, env=self.environment, capture_output=True, text=True, timeout=240)
        assert done.returncode == 0, done.stderr
        return done.stdout
