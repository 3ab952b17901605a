"""Whichever command comes before the topics exist, it names the one that creates them."""

import uuid

import pytest

from clipmill.doctor import check_before_loading
from clipmill.errors import ConfigError
from clipmill.settings import Settings
from tests.support.campaigns import clipmill
from tests.support.checkpoints import write_checkpoint

ADVICE = "run `clipmill topics create`"


@pytest.fixture
def kafka(broker):
    return {"bootstrap_servers": broker.address, "prefix": f"absent-{uuid.uuid4().hex}"}


def test_doctor_names_topics_create(kafka, tmp_path):
    engine = ["--set", "engine.kind=transformers", "--set", f"engine.model={write_checkpoint(tmp_path / 'model')}"]
    run = clipmill(None, "doctor", *engine, **kafka)
    assert (run.exit_code, ADVICE in run.stdout) == (1, True)


@pytest.mark.parametrize("command", ["submit -", "status", "cancel a", "dlq list", "export a.csv", "report"])
def test_so_does_each_command_that_needs_them(command, kafka, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match=ADVICE):
        clipmill(None, *command.split(), stdin='{"url": "s3://a/b.mp4"}\n', **kafka)


def test_so_does_a_worker_before_it_loads_its_model(kafka):
    with pytest.raises(ConfigError, match=ADVICE):
        check_before_loading(Settings(kafka=kafka), own_engine=False)
