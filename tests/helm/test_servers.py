"""A judge that the chart serves beside the workers."""

import os
from unittest import mock

import pytest

from clipmill.engines import describe_model
from clipmill.pipeline import planner_for
from clipmill.recipes import load_recipe
from clipmill.settings.load import load_settings
from tests.support.chart import CHART, Pod, Refused, first, part, pod_of, render

EXAMPLE = ("--values", CHART / "examples" / "judge.yaml")


def test_the_examples_workers_find_its_judge_which_has_a_gpu_and_no_secret_of_theirs(tmp_path):
    objects = render({"networkPolicy": {"enabled": True, "egress": [{}]}}, *EXAMPLE)
    worker, judge = Pod(objects, "Deployment", tmp_path, {"clip-store": {}}), part(objects, "judge")
    with mock.patch.dict(os.environ, worker.environment):
        settings = load_settings()
    own, service, deployment = settings.models["judge"], first(judge, "Service"), first(judge, "Deployment")
    [server], labels = pod_of(deployment)["containers"], deployment["spec"]["template"]["metadata"]["labels"]
    assert own.base_url == f"http://{service['metadata']['name']}:{service['spec']['ports'][0]['port']}/v1"
    assert (server["args"][:2], "envFrom" in server) == (["serve", own.model], False)
    assert service["spec"]["selector"].items() <= labels.items()
    assert [each["resources"]["limits"]["nvidia.com/gpu"] for each in (worker.container, server)] == [4, 1]

    [allowed] = first(judge, "NetworkPolicy")["spec"]["ingress"][0]["from"]
    assert allowed["podSelector"] == first(objects, "Deployment")["spec"]["selector"]
    [reachable] = first(objects, "NetworkPolicy")["spec"]["egress"][1]["to"]
    assert reachable["podSelector"]["matchLabels"].items() <= labels.items()

    main = describe_model(settings.engine.model_copy(update={"family": "qwen3-vl"}))
    planner = planner_for(load_recipe(settings.recipe), main, {"judge": describe_model(own)})
    assert (planner.family.name, planner.others["judge"].family.name) == ("qwen3-vl", "images")


@pytest.mark.parametrize(
    ("values", "says"),
    [
        ({"settings": {"models": {"judge": {"api_key": "007"}}}}, "this is a secret"),
        ({"servers": {"sink": {"model": "a"}}}, "sink"),
        ({"servers": {"judge": {"gpus": 2}}}, "model"),
    ],
)
def test_a_key_in_the_settings_and_a_wrong_server_are_refused(values, says):
    with pytest.raises(Refused, match=says):
        render(values)


def test_whisper_and_siglip_are_served_without_a_context_that_they_lack():
    models = {"speech": "openai/whisper-small", "embedding": "google/siglip2-base-patch16-224"}
    objects = render({"servers": {name: {"model": model} for name, model in models.items()}})
    flags = [pod_of(first(part(objects, name), "Deployment"))["containers"][0]["args"][4:] for name in models]
    assert flags == [[], ["--runner=pooling"]]
