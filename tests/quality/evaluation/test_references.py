from pathlib import Path

import pytest

from clipmill.errors import ConfigError
from clipmill.quality.evaluation.references import Reference, read_references
from clipmill.schema.job import Job

SAMPLES = Path(__file__).parents[2] / "samples"
CUP = Reference(0, "a", category="robot", must_mention=("cup", "红色"))


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "references"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_references(path, None, read.notes.append)

    read.notes = []
    return read


@pytest.mark.parametrize("name", ["references-v1.jsonl", "references-v1.csv"])
def test_version_1_is_still_read(read, name):
    assert read((SAMPLES / name).read_bytes()) == [
        Reference(0, "a-0001", category="robot", must_mention=("cup|mug", "lift*"), must_not_mention=("person",)),
        Reference(0, url="s3://clips/b.mp4", start_frame=300, end_frame=599, category="human"),
        Reference(0, "a-0003", task="caption_zh", must_mention=("机械臂", "红色|红"), must_not_mention=("狗",)),
    ]
    assert read.notes == []


@pytest.mark.parametrize(
    "content",
    [
        'My labels\r\n\r\nJob ID;Primary Category;Must mention\r\na;robot;"cup; 红色"\r\n;;\r\n',
        "job_id\tcategory\tmust_mention\tmust_not_mention\na\trobot\tcup、红色\tNaN\n".encode("utf-16"),
        "job_id,category,must_mention\na,robot,cup；红色\n".encode("gbk"),
        ",job_id,category,must_mention\n0,a,robot,\"['cup', '红色']\"\n",
        '[\n {"job_id": "a", "category": "robot",\n  "must_mention": ["cup", "红色"]}\n]',
        '\ufeff{"jobId": "a", "category": "robot", "must_mention": "cup, 红色", "must_not_mention": null}',
        '{"job_id": "a", "category": "robot", "must_mention": "cup, 红色", "remark": "half an emoji \\ud83d"}',
    ],
)
def test_files_as_people_and_their_tools_save_them(read, content):
    assert read(content) == [CUP]


@pytest.mark.parametrize("name", ["references-v2.jsonl", "references-v2.csv"])
def test_version_2_is_still_read(read, name):
    right = "An arm lifts a cup, slowly."
    assert read((SAMPLES / name).read_bytes()) == [
        Reference(0, "a-0001", task="caption", right_answers=(right,), wrong_answers=(f"{right} A dog barks.",)),
        Reference(0, "a-0001", task="tag", category="robot"),
        Reference(0, "a-0002", task="tag", wrong_answers=("human", "ego")),
    ]
    assert read.notes == []


def test_version_3_is_still_read(read):
    marked, example = read((SAMPLES / "references-v3.jsonl").read_bytes())
    assert (marked.false_sentences, marked.drawn_from) == (("A dog barks.",), ("--category robot",))
    assert (marked.picked_as_example, example.picked_as_example, read.notes) == (False, True, [])


@pytest.mark.parametrize("name", ["references-v4.jsonl", "references-v4.csv"])
def test_version_4_is_still_read(read, name):
    assert read((SAMPLES / name).read_bytes()) == [
        Reference(0, "a-0001", task="steps", events=((0, 2.5, "reach"), (2.5, 6, ""))),
        Reference(0, "a-0002", task="steps", events=()),
    ]


@pytest.mark.parametrize("column", ["event", "events"])
def test_an_older_files_own_column_of_events_is_still_not_used(read, column):
    assert read(f"job_id,category,{column}\na,robot,start of the fair\n") == [Reference(0, "a", category="robot")]
    assert f"{column!r} is not used" in read.notes[0]


def test_reviewed_answers_need_no_version(read):
    assert read("job_id,wrong_answers\na,A dog.\n") == [Reference(0, "a", wrong_answers=("A dog.",))]


def test_what_is_passed_over_is_told(read):
    assert len(read("job_id,category,remark\na,none,x\nb,,\na,none,y\n")) == 1
    assert [note.partition(": ")[2] for note in read.notes] == [
        "the column 'remark' is not used",
        "line 4 repeats line 2, and counts once",
        "rows with no label, which are not scored: 1",
    ]


def test_a_url_loses_its_credentials_and_seconds_give_the_default_id(read):
    by_url, by_seconds = read("url,end_seconds,category\nhttps://me:pw@h/a.mp4?X-Amz-Signature=s,,x\n/b.mp4,2.5,x\n")
    assert by_url.url == "https://h/a.mp4"
    assert by_seconds.job_id == Job(url="/b.mp4", end_seconds=2.5).id


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "neither JSON Lines nor a table"),
        ("clip,label\na,robot\n", "a header such as job_id,category"),
        ("job_id,label\na,robot\n", "no row has a label"),
        ("job_id,catagory\na,robot\n", "line 2: 'catagory' is close to the field `category`"),
        ("job_id,category,category\na,x,y\n", "'category' appears twice"),
        ("job_id,category\na,robot\na,human\n", "lines 2 and 3 say different things of 'a'"),
        ("job_id,category\n,robot\n", "line 2: it names no clip"),
        ("job_id,must_mention\na,cup,red\n", "line 2: cell 3 has no column name"),
        ("job_id,must_mention\na,[cup\n", "line 2: `must_mention` is not a list of texts"),
        ("job_id,must_mention\na,*\n", "no word to look for"),
        ("url,start_frame,category\n/a.mp4,soon,x\n", "line 2: start_frame is 'soon'"),
        ('{"job_id": "a", "category": "x"}\n{"job_id": "b", ', "line 2: this is not JSON"),
        ('{"job_id": "a", "category": ["x"]}', "which is not text"),
        ('{"job_id": "a", "category": "x", "schema_version": 5}', "this release reads 1 to 4"),
        ('{"job_id": "a", "events": [{"start_seconds": 9, "end_seconds": 3}]}', "event 1, 9 to 3 s, does not end"),
        ('{"job_id": "a", "events": [{"start": 1, "end": 3}]}', "event 1: .*start_seconds"),
        ('{"job_id": "a", "events": [{"start_seconds": "0:01", "end_seconds": 3}]}', "event 1: start_seconds"),
        ('{"job_id": "a", "events": {"start_seconds": 1, "end_seconds": 3}}', "`events` is not a list"),
        ("job_id,events\na,[]\nb,0 to 3 s\n", "line 3: `events` is not a list"),
        ('{"job_id": "a", "event": [{"start_seconds": 1, "end_seconds": 3}]}', "close to the field `events`"),
        ("job_id,category,picked_as_example\na,x,maybe\n", "write true or false"),
        ("schema_version,job_id,right_answers,wrong_answers\n2,a,A dog.,a dog.\n", "both a right and a wrong answer"),
        ("schema_version,job_id,wrong_answer\n2,a,A dog.\n", "close to the field `wrong_answers`"),
        ('{"job_id": "a", "right_answers": true, "schema_version": 2}', "neither a text nor a list of texts"),
    ],
)
def test_a_mistake_stops_the_reading_and_is_explained(read, content, message):
    with pytest.raises(ConfigError, match=message):
        read(content)


def test_a_list_in_a_cell_keeps_the_meaning_of_jsons_escapes(read):
    [reference] = read('job_id,must_mention\na,"[""\\ud842\\udfb7"", ""24\\/7""]"\n')
    assert reference.must_mention == ("𠮷", "24/7")
