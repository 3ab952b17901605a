"""The split into train and validation."""

from pathlib import Path

import pytest

from clipmill.dataset.plan import Options, Plan
from clipmill.errors import ConfigError
from clipmill.schema.result import Result
from clipmill.scratch import scratch_space

RESULT = Result.model_validate_json((Path(__file__).parents[1] / "samples" / "result-v1.json").read_bytes())


def splits(clips, **options):
    """The split of each clip, which is given as its URL and metadata."""
    results = [
        RESULT.model_copy(update={"job_id": str(number), "url": url, "metadata": metadata})
        for number, (url, metadata) in enumerate(clips)
    ]
    with scratch_space() as scratch:
        plan = Plan(results, Options(shard_size=7, **options), scratch)
        shards = plan.clips(range(len(plan.shards)))
        found = {result.job_id: shard.split for shard, results in shards for result in results}
    return [found[result.job_id] for result in results]


def test_the_share_is_kept_and_a_source_stays_on_its_side_as_the_set_grows():
    clips = [(f"s3://clips/{number}.mp4", None) for number in range(2000)]
    grown = splits(clips, validation=0.1)
    assert grown.count("validation") == pytest.approx(200, abs=40)
    assert splits(clips[:500], validation=0.1) == grown[:500]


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
