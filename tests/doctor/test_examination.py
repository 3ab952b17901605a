"""The checks together: as `clipmill doctor`, and as the first thing that a worker does."""

import socket
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from clipmill.doctor import Level, check_before_loading, examination, examine
from clipmill.errors import ConfigError
from clipmill.settings import Settings
from tests.support.chat_server import ChatServer, Reply
from tests.support.checkpoints import SHARDS, write_checkpoint
from tests.support.recipes import write_recipe

MODEL = "Qwen/Qwen3-VL-8B-Instruct"


@pytest.fixture
def nowhere():
    """The host and port of a socket that refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def texts(findings, level):
    return "\n".join(finding.text for finding in findings if finding.level is level)


def test_doctor_passes_a_good_set_up_without_importing_torch(workers, s3):
    model = write_checkpoint(workers.folder / "model")
    environment = workers.environment(
        engine__kind="transformers", engine__model=model, sources__stores={"s3": s3.store()}
    )
    command = [sys.executable, "-X", "importtime", "-m", "clipmill", "doctor"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)
    subjects = {line.split()[1] for line in done.stdout.splitlines() if line.startswith("ok")}
    assert (done.returncode, subjects) == (0, {"kafka", "topics", "sources", "engine", "model", "weights", "recipe"})
    assert "the store 's3' answers" in done.stdout
    assert not {"torch", "transformers"} & {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_each_named_model_is_examined_under_its_own_settings_names(tmp_path, nowhere, monkeypatch):
    monkeypatch.setattr(examination, "check_broker", lambda _: [])
    local = {"kind": "transformers", "model": str(write_checkpoint(tmp_path / "model"))}
    models = {
        "away": {"kind": "openai", "model": "a", "base_url": f"http://{nowhere}/v1"},
        "bare": {"kind": "openai", "model": "a"},
        "short": {**local, "args": {"max_model_len": 512}},
    }
    tasks = {"a": {"prompt": "?", "verify": {"model": "short"}}, "b": {"prompt": "?", "model": "absent"}}
    findings = examine(Settings(engine=local, models=models, recipe=write_recipe(tmp_path, tasks=tasks)))
    assert "correct models.away.base_url" in texts(findings, Level.DOWN)
    for says in ("needs CLIPMILL_MODELS__BARE__BASE_URL", "give models.short a longer", "needs the model 'absent'"):
        assert says in texts(findings, Level.ERROR)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"retention.ms": "604800000"}, "after 7 days, read or not; set retention.ms=-1"),
        ({"retention.ms": "-1", "retention.bytes": str(2 << 30)}, "beyond 2.0 GiB a partition"),
    ],
)
def test_a_topic_that_deletes_records_gets_a_warning(topics, config, message):
    name = f"{topics.settings.jobs_topic}-lossy"
    topics.create(name, **config)
    findings = examine(Settings(kafka=topics.settings.model_copy(update={"jobs_topic": name})), own_engine=False)
    assert any(line.startswith(name) and message in line for line in texts(findings, Level.WARNING).splitlines())


@pytest.mark.parametrize("setting", ["jobs_topic", "results_topic", "dead_letters_topic"])
def test_a_compacted_topic_is_an_error(topics, setting):
    topics.create(name := f"{topics.settings.jobs_topic}-lossy", **{"cleanup.policy": "compact,delete"})
    findings = examine(Settings(kafka=topics.settings.model_copy(update={setting: name})), own_engine=False)
    assert f"{name} is compacted" in texts(findings, Level.ERROR)


def test_doctor_and_the_worker_name_every_mistake_at_once(workers):
    model = write_checkpoint(workers.folder / "model")
    (model / SHARDS[2]).unlink()
    wrong = {"engine__kind": "transformers", "engine__model": model, "kafka__results_topic": "absent"}
    doctor, worker = workers.clipmill("doctor", **wrong), workers.clipmill("worker", **wrong)
    errors = [line.split(maxsplit=2)[2] for line in doctor.stdout.splitlines() if line.startswith("error")]
    assert (doctor.returncode, worker.returncode, len(errors)) == (1, 2, 2)
    assert "the topic absent does not exist" in errors[0] and f"{SHARDS[2]} is missing" in errors[1]
    assert worker.stderr.endswith("clipmill: " + "\n".join(errors) + "\n")


def test_what_a_worker_can_wait_for_is_down_and_does_not_stop_it(topics, s3, nowhere, tmp_path):
    stores = {"away": s3.store(endpoint=f"http://{nowhere}"), "locked": s3.store(secret_access_key="not-the-key")}
    settings = Settings(
        kafka=topics.settings,
        engine={"kind": "openai", "model": MODEL, "base_url": f"http://me:hunter2@{nowhere}/v1"},
        sources={"stores": stores, "local_roots": [tmp_path / "unmounted"]},
    )
    down = texts(examine(settings), Level.DOWN)
    assert all(word in down for word in ("'away'", "'locked'", "unmounted", "engine.base_url"))
    assert "hunter2" not in down and "not-the-key" not in down
    check_before_loading(settings)


def test_a_remote_engine_is_asked_for_its_key_and_its_context(topics):
    short = Reply(body={"data": [{"id": MODEL, "max_model_len": 1000}]})
    with closing(ChatServer()) as server:
        settings = Settings(
            kafka=topics.settings, engine={"kind": "openai", "model": MODEL, "base_url": server.address}
        )
        for reply, message in [(Reply(401), "401"), (short, "the context of 1000")]:
            server.listing, server.script = reply, [reply]
            with pytest.raises(ConfigError, match=message):
                check_before_loading(settings)


def test_a_check_that_hangs_or_breaks_stops_neither_the_others_nor_a_worker(topics, tmp_path, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(examination, "_PATIENCE_SECONDS", 0.2)
    monkeypatch.setattr(examination, "check_root", lambda root: released.wait() and [])
    settings = Settings(kafka=topics.settings, sources={"local_roots": [tmp_path]})
    findings = examine(settings, own_engine=False)
    released.set()
    assert f"the local root {tmp_path} did not answer" in texts(findings, Level.DOWN)
    assert "allows exactly-once delivery" in texts(findings, Level.OK)

    monkeypatch.undo()
    monkeypatch.setattr(examination, "check_root", lambda root: 1 / 0)
    assert "ZeroDivisionError" in texts(examine(settings, own_engine=False), Level.WARNING)


def test_the_topics_command_makes_topics_that_doctor_has_nothing_against(workers):
    kafka = workers.topics.settings
    names = {f"{kind}_topic": f"{kafka.group_id}-new-{kind}" for kind in ("jobs", "results", "dead_letters")}
    variables = {f"kafka__{key}": name for key, name in names.items()}
    assert workers.clipmill("topics", "create", "--partitions", "5", **variables).returncode == 0
    findings = examine(Settings(kafka=kafka.model_copy(update=names)), own_engine=False)
    assert {finding.level for finding in findings} == {Level.OK}
    assert "up to 5 workers" in texts(findings, Level.OK)
