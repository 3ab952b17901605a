import hashlib
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clipmill.errors import Code, JobError, Stage
from clipmill.schema.failure import Failure
from clipmill.schema.job import Job
from clipmill.schema.parse import parse_job
from clipmill.schema.result import Result
from devtools.places import ROOT

SAMPLES = Path(__file__).parent / "samples"
VECTORS = json.loads((ROOT / "schemas" / "job-id-vectors.json").read_text(encoding="utf-8"))


def parse(**fields):
    return parse_job(json.dumps(fields).encode())


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["job_id"][:8])
def test_default_ids_match_the_published_vectors(vector):
    assert hashlib.sha256(vector["canonical"].encode()).hexdigest()[:32] == vector["job_id"]
    assert parse(**vector["job"]).id == vector["job_id"]


def test_a_given_id_wins():
    assert parse(url="a.mp4", job_id="mine").id == "mine"


def test_run_types_is_another_name_for_tasks():
    assert parse(url="a.mp4", run_types=["tag"]) == parse(url="a.mp4", tasks=["tag"])


def test_a_whole_float_is_a_frame_number():
    assert parse(url="a.mp4", start_frame=300.0).id == parse(url="a.mp4", start_frame=300).id


@pytest.mark.parametrize(
    ("value", "says"),
    [
        (None, "no value"),
        (b"\xff\xfe{}", "not UTF-8"),
        (b"{url: 1}", "not JSON"),
        (b"[]", "JSON object"),
        (b"{}", "url: Field required"),
        (b'{"url": " "}', "blank"),
        (b'{"url": "a", "start_fram": 3}', "nearest known one is 'start_frame'"),
        (b'{"url": "a", "start_frame": 3, "start_frame": 4}', "^the key 'start_frame' appears twice"),
        (b'{"url": "a", "start_frame": 1.5}', "start_frame"),
        (b'{"url": "a", "start_frame": true}', "start_frame"),
        (b'{"url": "a", "start_frame": "3"}', "start_frame"),
        (b'{"url": "a", "end_frame": -1}', "end_frame"),
        (b'{"url": "a", "start_frame": 5, "end_frame": 4}', "before start_frame"),
        (b'{"url": "a", "start_seconds": 5, "end_seconds": 5}', "not after"),
        (b'{"url": "a", "start_frame": 0, "end_seconds": 5}', "mixes frames with seconds"),
        (b'{"url": "a", "tasks": []}', "tasks"),
        (b'{"url": "a", "tasks": ["a"], "run_types": ["a"]}', "not both"),
        (b'{"url": "a", "metadata": {"x": NaN}}', "not a JSON number"),
        (b'{"url": "a", "metadata": {"x": "\\ud800"}}', "surrogate"),
        (b'{"url": "a", "metadata": {"x": ' + b"[" * 100 + b"]" * 100 + b"}}", "nested"),
        (b"[" * 100_000, "nested"),
        (b'{"url": "a", "schema_version": "1"}', "must be a number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_job_says_what_is_wrong(value, says):
    with pytest.raises(JobError, match=says) as caught:
        parse_job(value)
    assert caught.value.code == "invalid_job"


def test_a_later_version_is_unsupported_whatever_its_fields():
    with pytest.raises(JobError) as caught:
        parse(schema_version=2, uri="a.mp4")
    assert caught.value.code == "unsupported_version"


anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


@given(st.dictionaries(st.sampled_from([*Job.model_fields, "run_types"]), anything, max_size=3))
def test_any_fields_give_a_job_that_survives_the_wire_or_a_job_error(fields):
    try:
        job = parse(**{"url": "a.mp4", **fields})
    except JobError as error:
        assert json.loads(Failure.of("t:0:0", error).to_json())["error"]["code"] == error.code
    else:
        assert parse_job(job.to_json()).id == job.id
        assert parse_job(job.to_json()).metadata == fields.get("metadata")


def test_errors_and_failures_hold_no_credentials():
    url = "https://me:hunter2@host/a.mp4?X-Amz-Signature=hunter2"
    error = pickle.loads(pickle.dumps(JobError(Code.SOURCE_DENIED, Stage.FETCH, f"403 for '{url}'")))
    job = Job(url=url)
    assert "hunter2" not in f"{error} {error!r} {job!r} {Failure.of(job, error).to_json()}"
    assert error.message == "403 for 'https://host/a.mp4'"


def test_version_1_jobs_open():
    jobs = [parse_job(line) for line in (SAMPLES / "jobs-v1.jsonl").read_bytes().splitlines()]
    assert [(job.end_frame, job.end_seconds, job.tasks, job.metadata) for job in jobs] == [
        (599, None, ["caption", "tag"], {"shard": 7}),
        (10, None, ["caption"], None),
        (None, 2.5, None, None),
    ]


@pytest.mark.parametrize(("model", "sample"), [(Result, "result-v1.json"), (Failure, "failure-v1.json")])
def test_version_1_outcomes_open_whole(model, sample):
    stored = (SAMPLES / sample).read_bytes()
    assert json.loads(model.model_validate_json(stored).to_json()) == json.loads(stored)


def test_metadata_that_could_not_be_sent_is_refused_when_the_job_is_made():
    with pytest.raises(ValueError, match=r"numpy\.int64 is not JSON"):
        Job(url="a.mp4", metadata={"shards": [np.int64(7)]})


def test_json_after_schema_registrys_header_is_a_job_and_avro_is_named():
    header = b"\0" + (100123).to_bytes(4)
    assert parse_job(header + b'{"url": "/a.mp4"}') == Job(url="/a.mp4")
    with pytest.raises(JobError, match="Avro and Protobuf from Schema Registry"):
        parse_job(header + b"\x0c/a.mp4")
