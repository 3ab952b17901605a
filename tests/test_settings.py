import pytest

from clipmill.errors import ConfigError
from clipmill.settings.load import load_settings


def test_flags_beat_the_environment_which_beats_the_file(tmp_path, monkeypatch):
    file = tmp_path / "settings.yaml"
    file.write_text("kafka: {group_id: file, jobs_topic: file, results_topic: file}")
    monkeypatch.setenv("CLIPMILL_CONFIG", str(file))
    monkeypatch.setenv("CLIPMILL_KAFKA__GROUP_ID", "environment")
    monkeypatch.setenv("CLIPMILL_KAFKA__JOBS_TOPIC", "7")
    kafka = load_settings(None, ["kafka.group_id=flag"]).kafka
    assert (kafka.group_id, kafka.jobs_topic, kafka.results_topic) == ("flag", "7", "file")
    assert kafka.dead_letters_topic == "clipmill.dead-letters"


def test_engine_arguments_keep_their_types_however_they_are_given(monkeypatch):
    monkeypatch.setenv("CLIPMILL_ENGINE__ARGS", '{"seed": 1, "revision": "123"}')
    monkeypatch.setenv("CLIPMILL_ENGINE__ARGS__ENFORCE_EAGER", "false")
    args = load_settings(None, ["engine.args.max-model-len=4096", "engine.args.dtype=float16"]).engine.args
    assert args == {"seed": 1, "revision": "123", "enforce_eager": False, "max_model_len": 4096, "dtype": "float16"}


@pytest.mark.parametrize(
    ("name", "value", "says"),
    [
        ("CLIPMILL_KAFKA__GRUP_ID", "a", "kafka: unknown key 'grup_id'; the nearest known one is 'group_id'"),
        ("CLIPMILL_KAFKA_GROUP_ID", "a", "the nearest known one is 'CLIPMILL_KAFKA__GROUP_ID'"),
        ("CLIPMILL_HTTP_PORT", "1234", "the nearest known one is 'CLIPMILL_HTTP__PORT'"),
        ("CLIPMILL_RECIPES", "a", "the nearest known one is 'CLIPMILL_RECIPE'"),
        ("CLIPMILL_SOURCES__LOCAL_ROOTS", "/data", "must be JSON"),
        ("CLIPMILL_HTTP__PORT", "http", "http.port"),
        ("CLIPMILL_CONFIG", "absent.yaml", "absent.yaml: No such file"),
    ],
)
def test_a_wrong_variable_is_named(monkeypatch, name, value, says):
    monkeypatch.setenv(name, value)
    with pytest.raises(ConfigError, match=says):
        load_settings()


def test_the_variables_of_a_kubernetes_service_are_no_mistake(monkeypatch):
    for name in ("CLIPMILL_PORT", "CLIPMILL_SERVICE_HOST", "CLIPMILL_METRICS_PORT_9400_TCP_ADDR"):
        monkeypatch.setenv(name, "tcp://127.0.0.1:9400")
    assert load_settings().http.port == 9400


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("enjine: {}", "nearest known one is 'engine'"),
        ("recipe: a\nrecipe: b", "line 2: 'recipe' appears twice"),
        ("kafka:\n\tgroup_id: a", "line 2"),
        ("- a", "key: value"),
    ],
)
def test_a_wrong_file_says_where(tmp_path, text, says):
    file = tmp_path / "settings.yaml"
    file.write_text(text)
    with pytest.raises(ConfigError, match=says):
        load_settings(file)


def test_a_recipes_key_given_as_a_setting_says_where_it_belongs():
    with pytest.raises(ConfigError, match="'sampling' is no setting: put it in a recipe file"):
        load_settings(None, ["sampling.max_frames=4"])


def test_an_ipv6_address_is_not_taken_for_a_json_list():
    assert load_settings(None, ["kafka.bootstrap_servers=[::1]:9092"]).kafka.bootstrap_servers == "[::1]:9092"


def test_a_named_model_takes_the_keys_of_the_engine_from_every_place_and_hides_its_key(monkeypatch):
    monkeypatch.setenv("CLIPMILL_MODELS", '{"judge": {"kind": "openai", "model": "a/b", "args": {"seed": 1}}}')
    monkeypatch.setenv("CLIPMILL_MODELS__JUDGE__API_KEY", "007")
    monkeypatch.setenv("CLIPMILL_MODELS__JUDGE__ARGS__TOP_K", "5")
    settings = load_settings(None, ["models.judge.args.echo=false", {"models": {"judge": {"remote_clips": 2}}}])
    judge = settings.models["judge"]
    assert (judge.args, judge.remote_clips) == ({"seed": 1, "top_k": 5, "echo": False}, 2)
    assert (judge.api_key.get_secret_value(), "007" in repr(settings) + settings.model_dump_json()) == ("007", False)


@pytest.mark.parametrize(
    ("models", "says"),
    [
        ({"judge": {"kind": "openai"}}, "models.judge.model is missing"),
        ({"judge": {"modle": "a"}}, "models.judge: unknown key 'modle'"),
        ({"engine": {"model": "a"}}, "choose another"),
        ({"My Judge": {"model": "a"}}, "My Judge"),
        ({"judge": {"model": "a"}}, "engine and judge both run in vLLM .* give engine.args.gpu_memory_utilization"),
    ],
)
def test_a_wrong_named_model_is_named(models, says):
    with pytest.raises(ConfigError, match=says):
        load_settings(None, [{"models": models}])
