"""Whichever command comes before the topics exist, it names the one that creates them."""

import uuid

import pytest
from typer.testing import CliRunner

from clipmill.cli import app
from clipmill.doctor import check_before_loading
from clipmill.errors import ConfigError
from clipmill.settings import Settings
from tests.support.checkpoints import write_checkpoint

ADVICE = "run `clipmill topics create`"


@pytest.fixture
def kafka(broker):
    return {"bootstrap_servers": broker.address, "prefix": f"absent-{uuid.uuid4().hex}"}


@pytest.mark.parametrize("command", ["doctor", "submit -", "status", "cancel a", "dlq list", "export a.csv", "report"])
def test_a_command_names_topics_create(command, kafka, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = {f"CLIPMILL_KAFKA__{key.upper()}": value for key, value in kafka.items()}
    env |= {"CLIPMILL_ENGINE__KIND": "transformers", "CLIPMILL_ENGINE__MODEL": str(write_checkpoint(tmp_path / "m"))}
    run = CliRunner().invoke(app, command.split(), env=env, input='{"url": "s3://a/b.mp4"}\n')
    assert run.exit_code
    assert ADVICE in f"{run.stdout}{run.exception}"


def test_so_does_a_worker_before_it_loads_its_model(kafka):
    with pytest.raises(ConfigError, match=ADVICE):
        check_before_loading(Settings(kafka=kafka), own_engine=False)
