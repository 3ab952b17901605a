"""The split into train and validation."""

import hashlib
import tempfile
from pathlib import Path

import pytest

from clipmill.dataset.facts import source_name
from clipmill.dataset.options import Options
from clipmill.dataset.plan import Plan
from clipmill.errors import ConfigError
from clipmill.labels.reading import open_labels
from clipmill.labels.selection import Selection
from clipmill.schema.result import Result
from clipmill.settings import Settings

RESULT = Result.model_validate_json((Path(__file__).parents[1] / "samples" / "result-v1.json").read_bytes())


def splits(clips, **options):
    """The split of each clip, which is given as its URL and metadata."""
    results = [
        RESULT.model_copy(update={"job_id": str(number), "url": url, "metadata": metadata})
        for number, (url, metadata) in enumerate(clips)
    ]
    with tempfile.NamedTemporaryFile(suffix=".jsonl") as file:
        Path(file.name).write_bytes(b"\n".join(result.to_json() for result in results))
        with open_labels(file.name, Settings(), Selection()) as labels:
            plan = Plan(labels, Options(shard_size=7, **options))
            shards = plan.clips(range(len(plan.shards)))
            found = {result.job_id: planned.shard.split for planned, results in shards for result in results}
    return [found[result.job_id] for result in results]


def test_the_share_is_kept_and_a_source_stays_on_its_side_as_the_set_grows():
    clips = [(f"s3://clips/{number}.mp4", None) for number in range(2000)]
    grown = splits(clips, validation=0.1)
    assert grown.count("validation") == pytest.approx(200, abs=40)
    assert splits(clips[:500], validation=0.1) == grown[:500]


def test_a_side_is_drawn_from_the_sha256_of_the_sources_name_or_of_its_groups():
    def side(name):
        return "validation" if int.from_bytes(hashlib.sha256(name.encode()).digest()) % 2**56 < 2**55 else "train"

    forms = "s3://b/{}.mp4|s3://b//a%20{}|http://h:80/{}#t| https://h/视{} |file://h/{}x|./{}.mp4|/a//{}b/|3x://a/{}b"
    urls = [form.format(number) for form in forms.split("|") for number in range(12)]
    assert splits([(url, None) for url in urls], validation=0.5) == [side(source_name(url)) for url in urls]
    values = [True, False, 0, *(each for n in range(9) for each in (n, n / 3, f'视"{n}', [n, "a"], {"n": n}))]
    clips = [(f"/{number}.mp4", {"a.b": value}) for number, value in enumerate(values)]
    assert splits(clips, validation=0.5, split_by="a.b") == [side(str(value)) for value in values]


def test_one_file_under_several_spellings_is_one_source():
    spellings = ["/v/a {}.mp4", "file:///v/a%20{}.mp4", "/v/./b/../a {}.mp4"]
    sides = splits([(url.format(number), None) for number in range(30) for url in spellings], validation=0.5)
    assert sides[0::3] == sides[1::3] == sides[2::3]


@pytest.mark.parametrize("share", [0.0001, 0.9999])
def test_neither_side_is_empty(share):
    assert sorted(splits([("/a.mp4", None), ("/b.mp4", None)], validation=share)) == ["train", "validation"]


def test_pre_cut_files_of_one_video_stay_together():
    clips = [(f"/{number}.mp4", {"video": number // 2}) for number in range(60)]
    sides = splits(clips, validation=0.5, split_by="video")
    assert sides[0::2] == sides[1::2]
    with pytest.raises(ConfigError, match=r"the clips of /0\.mp4 differ in 'video'"):
        splits([*clips, ("/0.mp4", {"video": 9})], validation=0.5, split_by="video")


def test_one_clip_under_two_job_ids_is_pointed_out(capsys):
    splits([("/a.mp4", None), ("/b.mp4", None)])
    assert not capsys.readouterr().err
    splits([(f"/{name}.mp4", None) for name in "abacbb"])
    assert "the very frames of another: 3, such as the jobs '0' and '2'" in capsys.readouterr().err
