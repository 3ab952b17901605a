"""Each public dataset's line in the manual gives the right jobs, and no list is misread in silence without it."""

import json
import re
import shlex
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clipmill.errors import ConfigError
from tests.support.campaigns import Reading

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "manifests.md"
LINES = dict(re.findall(r"^\| (.+?) \| `(.+)` \|$", PAGE.read_text().split("## Public datasets")[1], re.MULTILINE))
PAGE_URL = "https://www.youtube.com/watch?v=a"
FIRST, SECOND = {"start_seconds": 0, "end_seconds": 2}, {"start_seconds": 4, "end_seconds": 6}
MIDDLE = {"start_seconds": 2, "end_seconds": 4}
SCENES = """Timecode List:,00:00:02.000
Scene Number,Start Frame,Start Timecode,Start Time (seconds),End Frame,End Timecode,End Time (seconds),\
Length (frames),Length (timecode),Length (seconds)
1,1,00:00:00.000,0.000,60,00:00:02.000,2.000,60,00:00:02.000,2.000
2,61,00:00:02.000,2.000,180,00:00:06.000,6.000,120,00:00:04.000,4.000
"""
EPISODE = {
    "episode_index": 0, "tasks": ["Pick up the cube"], "length": 60, "dataset_from_index": 60, "dataset_to_index": 120,
    "videos/top/chunk_index": 0, "videos/top/file_index": 1, "videos/top/from_timestamp": 2.0,
    "videos/top/to_timestamp": 4.0,
}  # fmt: skip
CLOCK_RANGE = "\"['0:00:02.000', '0:00:04.000']\""
KOALA = (
    "videoID,url,timestamp,caption,clarity_score,aesthetic_score,motion_score,video_training_suitability_score\n"
    f"ab_defghijk_12,{PAGE_URL},{CLOCK_RANGE},One.,0.9,4.5,20.1,4.2\n"
)
MIRADATA = (
    "clip_id,source,video_url,video_id,width,height,fps,seconds,timestamp,frame_number,framestamp,file_path,"
    f'short_caption\n7.1,youtube,{PAGE_URL},a,64,64,30,2.0,{CLOCK_RANGE},60,"[60, 120]",video_clips/7.1.mp4,One.\n'
)
# The list, and for each job its URL under /data, its range and some of its metadata.
SAMPLES = {
    "ActivityNet Captions": (
        json.dumps({"v_a": {"duration": 6, "timestamps": [[0, 2], [4, 6]], "sentences": ["One.", "Two."]}}, indent=1),
        [("v_a.mp4", FIRST, {"sentences": "One.", "duration": 6}), ("v_a.mp4", SECOND, {"sentences": "Two."})],
    ),
    "Charades": (
        "id,subject,scene,quality,relevance,verified,script,objects,descriptions,actions,length\n"
        "a,S1,Kitchen,6,7,Yes,A person cooks.,pan;stove,One.;Two.,c092 0.00 2.00;c147 4.00 6.00,6.00\n",
        [("a.mp4", FIRST, {"actions": "c092"}), ("a.mp4", SECOND, {"actions": "c147", "objects": "pan;stove"})],
    ),
    "Ego4D": (
        "exported_clip_uid,parent_video_uid,parent_start_sec,parent_end_sec,s3_path\nc0,a,2.0,4.0,s3://ego/c0.mp4\n",
        [("a.mp4", MIDDLE, {"exported_clip_uid": "c0"})],
    ),
    "EPIC-KITCHENS": (
        "narration_id,participant_id,video_id,narration_timestamp,start_timestamp,stop_timestamp,start_frame,"
        "stop_frame,narration,all_nouns,all_noun_classes\n"
        'P01_01_0,P01,P01_01,00:00:02.100,00:00:02.00,00:00:04.00,120,240,open door,"[\'door\', \'hand\']","[3, 11]"\n',
        [("P01/videos/P01_01.MP4", MIDDLE, {"narration": "open door", "start_frame": "120"})],
    ),
    "HD-VILA-100M": (
        json.dumps({"video_id": "a", "url": PAGE_URL, "clip": [
            {"clip_id": "a.1.mp4", "span": ["00:00:00.000", "00:00:02.000"]},
            {"clip_id": "a.2.mp4", "span": ["00:00:04.000", "00:00:06.000"]},
        ]}),
        [
            ("a.mp4", FIRST, {"url": PAGE_URL}),
            ("a.mp4", SECOND, {"clip": {"clip_id": "a.2.mp4", "span": ["00:00:04.000", "00:00:06.000"]}}),
        ],
    ),
    "InternVid": (
        '{"YoutubeID": "a", "Start_timestamp": "00:00:02.000", "End_timestamp": "00:00:04.000", "Caption": "One."}\n',
        [("a.mp4", MIDDLE, {"Caption": "One."})],
    ),
    "Kinetics": (
        "label,youtube_id,time_start,time_end,split\nair drumming,-a,2,4,train\n",
        [("-a.mp4", MIDDLE, {"label": "air drumming", "youtube_id": "-a"})],
    ),
    "Kinetics, cut": (
        "label,youtube_id,time_start,time_end,split\nair drumming,-a,2,4,train\n",
        [("-a_000002_000004.mp4", {}, {"time_start": "2"})],
    ),
    "Koala-36M": (KOALA, [("ab_defghijk.mp4", MIDDLE, {"caption": "One."})]),
    "Koala-36M, cut": (KOALA, [("ab_defghijk_12.mp4", {}, {"caption": "One."})]),
    "LeRobot": (EPISODE, [("videos/top/chunk-000/file-001.mp4", MIDDLE, {"tasks": ["Pick up the cube"]})]),
    "MiraData": (MIRADATA, [("a.mp4", MIDDLE, {"clip_id": "7.1"})]),
    "MiraData, cut": (MIRADATA, [("video_clips/7.1.mp4", {}, {"framestamp": "[60, 120]"})]),
    "Panda-70M": (
        "videoID,url,timestamp,caption,matching_score\n"
        f"a,{PAGE_URL},\"[['0:00:00.000', '0:00:02.000'], ['0:00:04.000', '0:00:06.000']]\","
        '"[\'One.\', ""It\'s two.""]","[0.44, 0.47]"\n',
        [("a.mp4", FIRST, {"caption": "One."}), ("a.mp4", SECOND, {"caption": "It's two.", "matching_score": 0.47})],
    ),
    "PySceneDetect": (
        SCENES,
        [("a.mp4", {"start_frame": 0, "end_frame": 59}, {}), ("a.mp4", {"start_frame": 60, "end_frame": 179}, {})],
    ),
    "video2dataset": (
        '{"url": "a.mp4", "clips": [[0, 2], [4, 6]], "caption": "Both."}\n',
        [("a.mp4", FIRST, {"caption": "Both."}), ("a.mp4", SECOND, {"caption": "Both."})],
    ),
    "Label Studio": (
        json.dumps([{"id": 1, "data": {"video": "a.mp4"}, "annotations": []}], indent=2),
        [("a.mp4", {}, {"id": 1})],
    ),
    "LLaMA-Factory, ms-swift": (
        '{"messages": [{"role": "user", "content": "<video>What?"}], "videos": ["a.mp4"]}\n',
        [("a.mp4", {}, {"messages": [{"role": "user", "content": "<video>What?"}]})],
    ),
    "Open-Sora": (
        "path,text,num_frames,height,width,aspect_ratio,resolution,fps\na.mp4,One.,180,64,64,1.0,4096,30\n",
        [("a.mp4", {}, {"text": "One."})],
    ),
    "OpenVid-1M": (
        "video,caption,aesthetic score,motion score,temporal consistency score,camera motion,frame,fps,seconds\n"
        "a.mp4,One.,5.1,3.2,0.99,static,180,30.0,6.0\n",
        [("a.mp4", {}, {"camera motion": "static"})],
    ),
    "S3 inventory": (
        '"clips","my+clip%281%29.mp4","1234","2025-01-02T03:04:05.000Z"\n"clips","x.txt","1","2025-01-02T03:04:05.000Z"\n',
        [("my clip(1).mp4", {}, {})],
    ),
}  # fmt: skip


def write(folder, content):
    if isinstance(content, dict):
        pq.write_table(pa.Table.from_pylist([content]), folder / "list")
    else:
        (folder / "list").write_text(content)
    return folder / "list"


def options_of(line):
    words = shlex.split(line)
    given = list(zip(words[::2], words[1::2], strict=True))
    others = {flag[2:].replace("-", "_"): value for flag, value in given if flag != "--column"}
    return {"columns": [value for flag, value in given if flag == "--column"], **others}


def clips_and_remarks(path, **options):
    try:
        reading = Reading(path, **options)
    except ConfigError as error:
        return [], str(error)
    clips = [{field: value for field, value in job.items() if field != "metadata"} for job in reading.jobs]
    return clips, "\n".join([reading.told, *reading.errors.values()])


@pytest.mark.parametrize("name", sorted({*LINES, *SAMPLES}))
def test_a_datasets_line_gives_the_right_jobs_without_a_doubt(tmp_path, name):
    content, expected = SAMPLES[name]
    reading = Reading(write(tmp_path, content), **options_of(LINES[name]))
    assert (reading.errors, "give --" in reading.told) == ({}, False)
    for job, (url, span, metadata) in zip(reading.jobs, expected, strict=True):
        assert metadata.items() <= job.pop("metadata", {}).items()
        assert job == {"url": f"/data/{url}", **span}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_dataset_is_refused_with_the_flags_of_its_range_if_they_are_left_out(tmp_path, name):
    (content, expected), options = SAMPLES[name], options_of(LINES[name])
    kept = [column for column in options["columns"] if column.endswith("=url") or column == "tasks=metadata"]
    clips, said = clips_and_remarks(write(tmp_path, content), **options | {"columns": kept})
    if kept == options["columns"]:
        assert clips == [{"url": f"/data/{url}", **span} for url, span, _ in expected]
    else:
        left_out = set(options["columns"]) - {*kept, "start_frame=metadata"}
        assert (clips, [column for column in left_out if f"--column {column}" not in said]) == ([], [])


@pytest.mark.parametrize(
    ("content", "option"),
    [
        ('url,framestamp\na.mp4,"[60, 120]"\n', "framestamp=range_frames"),
        ("url,start_frame,stop_frame\na.mp4,60,120\n", "stop_frame=end_frame"),
        ("url,parent_start_frame,parent_end_frame\na.mp4,60,120\n", "parent_start_frame=start_frame"),
    ],
)
def test_a_datasets_frames_are_noticed_without_its_times(tmp_path, content, option):
    _, said = clips_and_remarks(write(tmp_path, content), base="/data")
    assert f"--column {option}" in said


def test_a_scene_list_gives_the_same_clips_from_an_older_version_or_by_its_times(tmp_path):
    older = SCENES.replace("\n1,1,", "\n1,0,").replace("\n2,61,", "\n2,60,")
    jobs = Reading(write(tmp_path, older), url_template="/a.mp4").jobs
    assert [(job["start_frame"], job["end_frame"]) for job in jobs] == [(0, 59), (60, 179)]
    times = ["Start Time (seconds)=start_seconds", "End Time (seconds)=end_seconds"]
    jobs = Reading(write(tmp_path, SCENES), url_template="/a.mp4", columns=times).jobs
    assert [(job["start_seconds"], job["end_seconds"]) for job in jobs] == [(0, 2), (2, 6)]
