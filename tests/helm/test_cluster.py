"""The chart against a real API server, in a namespace that asks for the `restricted` Pod Security Standard."""

import pytest

from tests.support.chart import CHART, EXAMPLES, first, helm, render
from tests.support.kubernetes import api_server
from tests.support.topics import wait_for

# Without their operators' own definitions, only the metadata of these is validated.
CUSTOM_KINDS = {
    "ScaledObject": "keda.sh/v1alpha1",
    "PodMonitor": "monitoring.coreos.com/v1",
    "PrometheusRule": "monitoring.coreos.com/v1",
}
STRICTLY = {"dryRun": "All", "fieldValidation": "Strict"}


def collection(api_version, kind):
    plural = kind.lower().replace("policy", "policie") + "s"
    return f"/{'api' if api_version == 'v1' else 'apis'}/{api_version}/namespaces/video/{plural}"


def definition(kind, api_version):
    (group, version), plural = api_version.split("/"), f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with api_server(folder) as client:
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        client.post("/api/v1/namespaces", json={"metadata": {"name": "video", "labels": labels}}).raise_for_status()
        for kind, version in CUSTOM_KINDS.items():
            definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
            client.post(definitions, json=definition(kind, version)).raise_for_status()
        wait_for(
            lambda: all(client.get(collection(version, kind)).is_success for kind, version in CUSTOM_KINDS.items())
        )
        client.options = ["--kubeconfig", folder / "kubeconfig", "--namespace", "video"]
        yield client


def objections(cluster, manifest):
    reply = cluster.post(collection(manifest["apiVersion"], manifest["kind"]), params=STRICTLY, json=manifest)
    return reply.headers.get("Warning", "") if reply.is_success else reply.text


@pytest.mark.parametrize("example", [CHART / "values.yaml", *EXAMPLES], ids=lambda path: path.stem)
def test_each_example_passes_the_linter_and_strict_validation(cluster, example):
    helm("lint", "--strict", CHART, "--values", example)
    pack = ["--set", "pack.enabled=true"] if example.stem == "raw-footage" else []
    options = ["--values", example, "--namespace", "video", *pack]
    for manifest in render(None, *options, release="a-long-name-" * 4 + "12345"):
        assert objections(cluster, manifest) == ""


def test_that_validation_sees_a_misspelt_field_and_a_pod_with_privileges(cluster):
    def objections_to(values):
        return objections(cluster, first(render(values, "--namespace", "video", release="wrong"), "Deployment"))

    assert "unknown field" in objections_to({"modelCache": {"persistentVolumeClaim": {"claimName": "a", "name": "b"}}})
    assert "PodSecurity" in objections_to({"securityContext": {"allowPrivilegeEscalation": True}})


def test_the_chart_installs_upgrades_and_uninstalls(cluster):
    def held(api_version, kind):
        return cluster.get(collection(api_version, kind)).raise_for_status().json()["items"]

    def apply(command, example, *more):
        helm(command, "clipmill", CHART, "--values", CHART / "examples" / example, *cluster.options, *more)
        [deployment] = held("apps/v1", "Deployment")
        return deployment

    installed = apply("install", "small-gpu.yaml")
    assert installed["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert apply("upgrade", "small-gpu.yaml")["metadata"]["generation"] == installed["metadata"]["generation"]

    [job] = held("batch/v1", "Job")
    changed = apply("upgrade", "small-gpu.yaml", "--set", "settings.kafka.results_topic=captions")
    assert changed["spec"]["template"] != installed["spec"]["template"]
    assert [new["metadata"]["name"] != job["metadata"]["name"] for new in held("batch/v1", "Job")] == [True]

    apply("upgrade", "4xh100.yaml")
    assert [len(held(version, kind)) for kind, version in CUSTOM_KINDS.items()] == [1, 1, 1]
    assert apply("upgrade", "remote-engine.yaml")["spec"]["replicas"] == 2
    assert held("keda.sh/v1alpha1", "ScaledObject") == []

    helm("uninstall", "clipmill", *cluster.options)
    assert held("apps/v1", "Deployment") == held("v1", "ConfigMap") == []
