"""A model that is not downloaded is told apart from a wrong name and a wrong folder, in every command."""

import socket

import pytest
from huggingface_hub import constants as hub
from huggingface_hub.utils import _http

from clipmill.doctor import Level, check_before_loading
from clipmill.doctor.model import check_local_model
from clipmill.engines.files import ModelFiles
from clipmill.errors import ConfigError
from clipmill.settings import Settings
from tests.support.campaigns import clipmill
from tests.support.checkpoints import SHARDS, write_checkpoint
from tests.support.videos import write_video
from tests.support.web import WebServer, refuses

QWEN = "Qwen/Qwen3-VL-2B-Instruct"


@pytest.fixture(autouse=True)
def use_hub(tmp_path, monkeypatch):
    """The cache is empty, and the hub is off until a test gives it an address."""

    def use(url):
        monkeypatch.setattr(hub, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(hub, "ENDPOINT", url)
        monkeypatch.setattr(hub, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        use(f"http://127.0.0.1:{deaf.getsockname()[1]}")
        monkeypatch.setattr(hub, "HF_HUB_OFFLINE", True)
        monkeypatch.setattr(hub, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(hub, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield use


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("absence") / "a.mp4")


def settings_for(model):
    return Settings(engine={"kind": "transformers", "model": str(model)})


def run(command, video, model):
    source = video.parent if command == "estimate" else video
    more = ["--rate", "1"] if command == "estimate" else []
    engine = ["--set", "engine.kind=transformers", "--set", f"engine.model={model}", "--set", "decode.processes=1"]
    return clipmill(None, command, source, *more, *engine)


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [
        (404, "RepoNotFound", "there is no model 'a/b', as a folder or on the hub; correct engine.model"),
        (401, "", "is not downloaded, and the hub refuses access .* check HF_TOKEN"),
        (403, "", "is not downloaded, and the hub refuses access"),
        (403, "GatedRepo", "is not downloaded, and is gated"),
        (404, "RevisionNotFound", "has no revision 'v2'; correct engine.args.revision"),
        (404, "EntryNotFound", "has no config.json"),
    ],
)
@pytest.mark.parametrize("seconds", [None, 5])
def test_the_hubs_refusal_is_explained(use_hub, status, code, message, seconds):
    with WebServer() as server:
        server.otherwise = refuses(status, headers={"X-Error-Code": code})
        use_hub(server.url)
        with pytest.raises(ConfigError, match=message):
            ModelFiles("a/b", "v2", download=True).folder(answer_seconds=seconds)


def test_a_hub_that_is_away_is_down_and_no_wrong_name(use_hub, monkeypatch):
    use_hub(hub.ENDPOINT)
    [finding] = [finding for finding in check_local_model(settings_for(QWEN)) if finding.subject == "model"]
    assert finding.level is Level.DOWN
    assert f"is not downloaded into {hub.HF_HUB_CACHE}, and {hub.ENDPOINT} cannot be reached" in finding.text
    monkeypatch.setattr(_http.time, "sleep", lambda _: None)
    with pytest.raises(ConfigError, match=r"is not downloaded .* cannot be reached \(.*refused"):
        ModelFiles(QWEN, None, download=True).folder()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("some/model", "is not downloaded .* HF_HUB_OFFLINE is set; unset it, or run `hf download some/model`"),
        ("/no/such", "there is no model folder /no/such"),
        ("~/model", "there is no model folder ~/model; write it without ~"),
        ("models/of/mine", "is neither a folder nor a name"),
    ],
)
def test_every_command_gives_the_same_reason(video, monkeypatch, model, message):
    for command in ("inspect", "estimate", "label"):
        with pytest.raises(ConfigError, match=message):
            run(command, video, model)
    monkeypatch.setattr("clipmill.doctor.examination.check_broker", lambda _: [])
    with pytest.raises(ConfigError, match=message):
        check_before_loading(settings_for(model))


@pytest.mark.parametrize("command", ["inspect", "estimate"])
def test_a_command_that_can_go_by_the_name_says_so(video, command):
    result = run(command, video, QWEN)
    assert result.exit_code == 0
    assert result.stderr.count(f"{QWEN}' is not downloaded") == 1


def test_label_names_weights_that_are_not_downloaded(video, tmp_path):
    repository = tmp_path / "cache" / "models--a--b"
    (write_checkpoint(repository / "snapshots" / ("0" * 40)) / SHARDS[0]).unlink()
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("0" * 40)
    with pytest.raises(ConfigError, match=f"{SHARDS[0]} is missing; download it"):
        run("label", video, "a/b")
