"""What a set stores about a clip."""

import json

from clipmill.dataset.rows import relabelled
from clipmill.schema.result import Result
from tests.support.campaigns import result


def test_a_signed_url_in_the_metadata_stays_out_of_the_set():
    labelled = Result(**result("a", metadata={"thumbs": ["https://host/a.jpg?size=2&X-Amz-Signature=secret"], "n": 7}))
    row = relabelled({"result": labelled.to_json().decode()}, labelled, "{caption} {metadata.thumbs}")
    assert "secret" not in json.dumps(row)
    assert json.loads(row["result"])["metadata"] == {"thumbs": ["https://host/a.jpg?size=2"], "n": 7}
