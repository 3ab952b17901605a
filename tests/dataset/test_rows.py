"""What a set stores about a clip."""

import json

from clipmill.dataset.options import Options
from clipmill.dataset.rows import PlannedClip, relabelled
from clipmill.schema.result import Result
from tests.support.campaigns import result


def test_a_signed_url_in_the_metadata_stays_out_of_the_set():
    labelled = Result(**result("a", metadata={"thumbs": ["https://host/a.jpg?size=2&X-Amz-Signature=secret"], "n": 7}))
    clip = PlannedClip("a", "", None, "", labelled.to_json().decode())
    row = relabelled({"result": clip.doc, "seconds": 1}, 0, clip, Options(text="{caption} {metadata.thumbs}"))
    assert "secret" not in json.dumps(row)
    assert json.loads(row["result"])["metadata"] == {"thumbs": ["https://host/a.jpg?size=2"], "n": 7}


def test_a_text_by_a_named_model_names_that_model():
    labelled = result("a")
    labelled["details"] |= {"models": {"big": {"name": "writer", "revision": "r"}}, "written_by": {"caption": "writer"}}
    clip = PlannedClip("a", "", None, "", json.dumps(labelled))
    row = relabelled({"result": clip.doc, "seconds": 1}, 0, clip, Options())
    assert (row["recipe"], row["model"], row["revision"]) == ("default", "writer", "r")
