"""What the chart makes of its values."""

import os
import tomllib
from unittest import mock

import pytest
import yaml

from clipmill.families.recognise import recognise
from clipmill.pipeline.models import models_to_start
from clipmill.recipes import load_recipe
from clipmill.settings import Settings
from clipmill.settings.load import load_settings
from devtools.chart import values_schema
from devtools.places import ROOT
from tests.support.chart import CHART, EXAMPLES, Pod, Refused, first, part, pod_of, render

DEFAULTS = yaml.safe_load((CHART / "values.yaml").read_text())
STORE_KEYS = {f"CLIPMILL_SOURCES__STORES__S3__{name}": "007" for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY")}
SECRETS = {"kafka-user": {"password": "123"}, "clip-store": STORE_KEYS, "clipmill-secrets": STORE_KEYS}
CPU_PARTS = {
    "splitter": {"enabled": True, "autoscaling": {"enabled": True}},
    "sink": {"enabled": True, "url": "s3://a/results"},
    "pack": {"enabled": True, "labels": "s3://a/labels.parquet", "out": "s3://a/shards"},
}
AWKWARD = "say {{ .Release.Name }} \"so\" 'or' \\n $(HOME) <no value> # 描述视频 😀 a: b\t\u2028\x85\x7f\r\n---\n  "


def settings_in(pod):
    with mock.patch.dict(os.environ, pod.environment):
        return load_settings()


def deployment(values=None):
    return first(render(values), "Deployment")


def test_the_defaults_are_clipmills_own_but_for_two_addresses(tmp_path):
    addresses = {"kafka": {"bootstrap_servers": "kafka:9092"}, "http": {"host": "0.0.0.0"}}
    assert settings_in(Pod(render(), "Deployment", tmp_path)) == Settings(**addresses)


def test_the_chart_has_the_packages_version_and_its_schema_knows_each_value():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version
    assert values_schema()["properties"].keys() == {*DEFAULTS, "global"}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_each_example_gives_valid_settings_with_its_secrets(example, tmp_path):
    settings = settings_in(Pod(render(None, "--values", example), "Deployment", tmp_path, SECRETS))
    assert load_recipe(settings.recipe).tasks
    assert all(store.access_key_id.get_secret_value() == "007" for store in settings.sources.stores.values())
    assert settings.sources.stores or settings.sources.local_roots


@pytest.mark.parametrize(("example", "gpus"), [("1xh100.yaml", 1), ("4xh100.yaml", 4)])
def test_an_example_asks_for_the_gpus_that_its_qwen_model_runs_on(example, gpus, tmp_path):
    pod = Pod(render(None, "--values", CHART / "examples" / example), "Deployment", tmp_path, SECRETS)
    engine = settings_in(pod).engine
    assert int(pod.container["resources"]["limits"]["nvidia.com/gpu"]) == engine.tensor_parallel_size == gpus
    assert recognise(engine.model, {}) == "qwen3-vl"


def test_text_and_numbers_reach_the_worker_unchanged(tmp_path):
    args = {"seed": 2**53 - 1, "kv_cache_memory_bytes": 10**10, "small": 1e-7, "smaller": [-2.5e-9], "share": 0.00001}
    args |= {"text": AWKWARD, "words": ["no", "1e3", "010", "null", "12:30", " 1e-7"]}
    recipe = f"# {AWKWARD}\nname: null\nmax_context_tokens: {2**64 - 1}\n\n"
    values = {"recipe": recipe, "settings": {"engine": {"args": args}, "kafka": {"group_id": "1e3"}}}
    objects = render(yaml.safe_dump(values, default_style='"'), "--set", f"settings.engine.args.larger={2**63 - 1}")
    settings = settings_in(Pod(objects, "Deployment", tmp_path))
    assert settings.engine.args == {**args, "larger": 2**63 - 1}
    assert isinstance(settings.engine.args["kv_cache_memory_bytes"], int)
    assert settings.kafka.group_id == "1e3"
    assert (tmp_path / settings.recipe).read_bytes() == recipe.encode()


@pytest.mark.parametrize("encoding", ["gbk", "utf-16"])
def test_a_recipe_file_in_another_encoding_is_refused_and_not_garbled(encoding, tmp_path):
    (tmp_path / "recipe.yaml").write_text("tasks: {caption: {prompt: 请描述}}", encoding=encoding)
    with pytest.raises(Refused, match="save it as UTF-8"):
        render(None, "--set-file", f"recipe={tmp_path / 'recipe.yaml'}")


@pytest.mark.parametrize(
    ("engine", "gpus"),
    [
        ({}, 4),
        ({"tensor_parallel_size": 8}, 8),
        ({"args": {"tensor-parallel-size": 2, "pipeline_parallel_size": 3}}, 6),
        ({"kind": "openai"}, None),
    ],
)
def test_the_gpu_request_follows_the_engine(engine, gpus):
    [container] = pod_of(deployment({"settings": {"engine": engine}}))["containers"]
    assert container["resources"]["limits"].get("nvidia.com/gpu") == gpus


@pytest.mark.parametrize(
    ("settings", "recipe", "gpus"),
    [
        ({"recipe": "embed"}, "", None),
        ({}, "extends: embed\ntasks: {embedding: {embed: {frames: 2}}, said: {transcribe: {}, model: speech}}", None),
        ({}, "tasks: {said: {transcribe: {}, model: speech}}", None),
        ({"recipe": "embed", "engine": {"model": "Qwen/Qwen3-VL-235B-A22B-Instruct-FP8"}}, "", 4),
        ({}, "extends: embed\ntasks: {caption: {prompt: Go.}}", 4),
        ({}, "extends: default\ntasks: {said: {transcribe: {}, model: speech}}", 4),
        ({}, "tasks: {caption: {prompt: Go., model: speech, verify: {model: engine}}}", 4),
    ],
)
def test_a_worker_asks_for_the_main_models_gpus_only_if_it_loads_it(settings, recipe, gpus, tmp_path):
    models = {name: {"kind": "transformers", "model": name} for name in ("embedding", "speech")}
    pod = Pod(render({"settings": settings | {"models": models}, "recipe": recipe}), "Deployment", tmp_path)
    own = settings_in(pod)
    assert pod.container["resources"]["limits"].get("nvidia.com/gpu") == gpus
    assert ("engine" in models_to_start(own, load_recipe(own.recipe))) == bool(gpus)


def test_deadlines_follow_the_drain_and_the_start_up():
    workers = deployment({"startupSeconds": 1_000_001, "settings": {"worker": {"drain_seconds": 600.5}}})
    probe = pod_of(workers)["containers"][0]["startupProbe"]
    assert pod_of(workers)["terminationGracePeriodSeconds"] == 661
    assert workers["spec"]["progressDeadlineSeconds"] > probe["periodSeconds"] * probe["failureThreshold"] >= 1_000_001
    assert workers["spec"]["strategy"]["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": 1}


def test_a_new_recipe_restarts_the_workers_and_a_new_count_does_not():
    def template(**values):
        return deployment({"recipe": "extends: default", **values})["spec"]["template"]

    assert template() == template(replicas=3) != template(recipe="extends: economy")


def test_keda_owns_the_count_and_watches_the_workers_own_group():
    kafka = {"bootstrap_servers": "a:1, b:2", "group_id": "night", "jobs_topic": "clips"}
    objects = render({"autoscaling": {"enabled": True, "lagThreshold": 2_000_000}, "settings": {"kafka": kafka}})
    trigger = first(objects, "ScaledObject")["spec"]["triggers"][0]["metadata"]
    assert "replicas" not in first(objects, "Deployment")["spec"]
    assert all(isinstance(value, str) for value in trigger.values())
    wanted = {"bootstrapServers": "a:1,b:2", "consumerGroup": "night", "topic": "clips", "lagThreshold": "2000000"}
    assert wanted.items() <= trigger.items()


def triggers(objects):
    return [trigger["metadata"] for trigger in first(objects, "ScaledObject")["spec"]["triggers"]]


@pytest.mark.parametrize(
    "kafka", [{}, {"prefix": "night"}, {"prefix": "night", "jobs_topic": "clips"}, {"group_id": "b 组/c"}]
)
def test_keda_watches_the_groups_and_topics_that_clipmill_makes_of_the_same_settings(kafka, tmp_path):
    scaling = {"enabled": True, "triggerMetadata": {"awsRegion": "eu-west-1"}}
    objects = render({**CPU_PARTS, "autoscaling": scaling, "settings": {"kafka": kafka}})
    meant = Settings(kafka={"bootstrap_servers": "kafka:9092", **kafka}).kafka
    assert settings_in(Pod(objects, "Deployment", tmp_path)).kafka.model_dump() == meant.model_dump()
    for found, view in ((objects, meant), (part(objects, "splitter"), meant.splitter)):
        watched = [(each["consumerGroup"], each["topic"], each["offsetResetPolicy"]) for each in triggers(found)]
        assert watched == [(view.group_id, topic, "earliest") for topic in view.job_topics]
        assert {each["awsRegion"] for each in triggers(found)} == {"eu-west-1"}


@pytest.mark.parametrize(("component", "kind"), [("splitter", "Deployment"), ("sink", "Deployment"), ("pack", "Job")])
def test_the_cpu_parts_have_their_own_nodes_and_nothing_of_the_workers_gpus(component, kind):
    own = {"nodeSelector": {"pool": "cpu"}, "image": {"tag": "slim"}, "env": [{"name": "A", "value": "b"}]}
    gpus = {"nodeSelector": {"gpu": "h100"}, "runtimeClassName": "nvidia", "serviceAccountName": "clips"}
    objects = render({**gpus, component: CPU_PARTS[component] | own})
    workload = first(part(objects, component), kind)
    pod = pod_of(workload)
    [container] = pod["containers"]
    assert (pod["nodeSelector"], pod["serviceAccountName"]) == ({"pool": "cpu"}, "clips")
    assert (container["image"], container["env"][-1]) == ("clipmill:slim", own["env"][0])
    assert "nvidia" not in str(pod)
    assert [volume["name"] for volume in pod["volumes"]] == ["config", "tmp"]
    workers = first(objects, "PodDisruptionBudget")["spec"]["selector"]["matchLabels"].items()
    assert not workers <= workload["spec"]["template"]["metadata"]["labels"].items()
    assert first(objects, "Deployment") == deployment(gpus)


def test_the_jobs_take_no_gpu_and_are_not_taken_for_workers():
    objects = render({"topics": {"create": True}, "replay": {"enabled": True, "args": ["--job-id", "$(HOME)"]}})
    job, replay = first(objects, "Job"), first(objects, "CronJob")
    workers = first(objects, "PodDisruptionBudget")["spec"]["selector"]["matchLabels"].items()
    assert workers <= first(objects, "Deployment")["spec"]["template"]["metadata"]["labels"].items()
    assert not workers <= job["spec"]["template"]["metadata"]["labels"].items()
    assert "nvidia.com/gpu" not in pod_of(job)["containers"][0]["resources"]["limits"]
    assert replay["spec"]["suspend"]
    assert pod_of(replay)["containers"][0]["args"] == ["dlq", "replay", "--job-id", "$$(HOME)"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"replica": 2}, "replica"),
        ({"settings": {"engine": {"modell": "a"}}}, "modell"),
        ({"settings": {"sources": {"stores": {"s3": {"end_point": "a"}}}}}, "end_point"),
        ({"settings": {"kafka": {"sasl_password": "a"}}}, "give it through env"),
        ({"settings": {"sources": {"stores": {"s3": {"secret_access_key": "a"}}}}}, "give it through env"),
        ({"settings": {"engine": {"args": {"seed": [2**53 + 1]}}}}, r"settings.engine.args.seed.0 is too large"),
        ({"recipe": {"extends": "default"}}, "recipe.*string"),
        ({"recipe": "extends: default", "settings": {"recipe": "economy"}}, "not both"),
        ({"monitoring": {"alerts": True}}, "needs monitoring.podMonitor"),
        ({"autoscaling": {"enabled": True, "minReplicas": 9}}, "above"),
        ({"autoscaling": {"enabled": True}, "settings": {"kafka": {"security_protocol": "SSL"}}}, "its own login"),
        ({"splitter": {"enabled": True, "autoscaling": {"enabled": True, "minReplicas": 9}}}, "splitter.*above"),
        ({"sink": {"enabled": True}}, "sink.url is empty"),
        ({"sink": {"enabled": True, "url": "/tmp/results"}}, "no writable volume that outlives the pod"),
        ({"pack": {"enabled": True, "out": "s3://a/b"}}, "pack.labels is empty"),
        (
            {
                "pack": {"enabled": True, "labels": "/a/labels.jsonl", "out": "/a/out"},
                "volumes": [{"name": "a", "emptyDir": {}}],
                "volumeMounts": [{"name": "a", "mountPath": "/a"}],
            },
            "pack.out is /a/out, which is on no writable volume",
        ),
    ],
)
def test_a_mistake_is_refused_before_anything_is_installed(values, message):
    with pytest.raises(Refused, match=message):
        render(values)
