"""The commands read a sink's folder, on a disk or in a store, and `report` writes to a store."""

import json
from pathlib import Path

import httpx

from tests.support.campaigns import clipmill, read_outcomes, write_jobs

SINK = Path(__file__).parents[1] / "samples" / "sink-v1"


def test_from_a_sinks_folder_to_a_store(s3, tmp_path):
    for file in SINK.rglob("*.parquet"):
        s3.put(f"quality/sink/{file.relative_to(SINK)}", file)
    stored, outcomes = "s3://clips/quality/sink/", list(read_outcomes(SINK))
    store = "--set", f"sources.stores.s3={json.dumps(s3.store(access_key_id='admin'))}"
    clipmill(None, "report", stored, "--out", "s3://clips/quality/report.html", "--no-thumbnails", *store)
    page = httpx.get(s3.presign("quality/report.html"), trust_env=False).text
    assert page.count("<article") == len(outcomes) > 0

    reference = {"job_id": outcomes[0].job_id, "category": outcomes[0].answers["tag"]["primary_category"]}
    references = write_jobs(tmp_path / "references", [reference])
    scored = json.loads(clipmill(None, "eval", "score", references, stored, "--json", *store).stdout)
    assert scored["categories"]["tag"]["right"] == 1
    compared = json.loads(clipmill(None, "eval", "compare", SINK, stored, "--json", *store).stdout)
    assert (compared["in_both"], compared["differences"]) == (len({one.job_id for one in outcomes}), [])
