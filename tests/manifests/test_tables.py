"""Tables as people save them give the jobs of a clean one, or a message with the line and the cause."""

import gzip

import pytest

from clipmill.errors import ConfigError
from tests.support.campaigns import Reading

CLEAN = """url,start_frame,end_frame,note
s3://clips/a.mp4,300,1599,机器人拿起杯子
s3://clips/b.mp4,,,007
"""
JOBS = [
    {"url": "s3://clips/a.mp4", "start_frame": 300, "end_frame": 1599, "metadata": {"note": "机器人拿起杯子"}},
    {"url": "s3://clips/b.mp4", "metadata": {"note": "007"}},
]
SAVED = {
    **{name: CLEAN.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gbk")},
    "gzip": gzip.compress(CLEAN.encode("gbk"), mtime=0),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "header in words": CLEAN.replace("url,start_frame,end_frame", "URL,Start Frame,endFrame"),
    "title": "Clips, second batch,,\n\n" + CLEAN,
    "blank rows": CLEAN.replace("\ns3", "\n,,,\n  \n\ns3"),
    "pandas": ",url,start_frame,end_frame,note\n0,s3://clips/a.mp4,300.0,1599.0,机器人拿起杯子\n1,s3://clips/b.mp4,,NaN,007\n",
    "quoted numbers": CLEAN.replace("300,1599", '"300" , "1,599"'),
    "stray spaces": CLEAN.replace(",", " , "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "two files joined": CLEAN.replace("s3://clips/b", "\ufeffurl,start_frame,end_frame,note\ns3://clips/b"),
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "clips.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return Reading(tmp_path / "clips.csv", **options)

    return read


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_it_was_saved_gives_the_clean_jobs(read, name):
    reading = read(SAVED[name])
    assert (reading.jobs, reading.errors) == (JOBS, {})
    assert "kept as metadata: 'note'" in reading.told


@pytest.mark.parametrize("text", ["007", "1e5", "300.0", "NA", "null", "=1+1", "TRUE", "a, b", "two\nlines"])
def test_extra_columns_keep_their_text(read, text):
    assert read(f'url,x\n/a.mp4,"{text}"\n').jobs == [{"url": "/a.mp4", "metadata": {"x": text}}]


@pytest.mark.parametrize("column", ["start", "End", "start_time", "clip_end_ms", "start_fram", "开始时间", "range"])
def test_a_column_that_may_be_a_field_is_asked_about(read, column):
    content = f"title\nurl,{column}\n/a.mp4,3\n"
    with pytest.raises(ConfigError, match=f"line 2: '{column}'.*--column .*{column}=metadata"):
        read(content)
    assert read(content, columns=[f"{column}=metadata"]).jobs == [{"url": "/a.mp4", "metadata": {column: "3"}}]


def test_a_length_is_asked_about_only_where_it_could_end_the_range(read):
    with pytest.raises(ConfigError, match="'duration' looks like a range"):
        read("url,start_seconds,duration\n/a.mp4,1,2\n")
    assert read("url,duration\n/a.mp4,2\n").jobs == [{"url": "/a.mp4", "metadata": {"duration": "2"}}]


def test_columns_can_be_given_their_meaning(read):
    content = "Video Path,start,end\n/a.mp4,1,0:01:02.5\n"
    with pytest.raises(ConfigError, match=r"line 1: there is no `url`.*'Video Path'"):
        read(content)
    columns = ["video path=url", "start=start_seconds", "end=end_seconds"]
    assert read(content, columns=columns).jobs == [{"url": "/a.mp4", "start_seconds": 1, "end_seconds": 62.5}]
    with pytest.raises(ConfigError, match="nearest known one is 'start_frame'"):
        read(content, columns=["start=start_fram"])


@pytest.mark.parametrize("cell", ["caption,tag", "caption; tag", '[""caption"",""tag""]', "['caption' 'tag']"])
def test_tasks_and_metadata_fit_in_a_cell(read, cell):
    reading = read(f"""url,run_types,metadata,metadata.start\n/a.mp4,"{cell}","{{'a': None}}",x\n""")
    assert reading.jobs == [{"url": "/a.mp4", "tasks": ["caption", "tag"], "metadata": {"a": None, "start": "x"}}]


@pytest.mark.parametrize(
    ("cells", "seconds"), [(["0,5", "12,345"], [0.5, 12.345]), (["0.5", "12.345"], [0.5, 12.345]), (["12.345"], [])]
)
def test_the_decimal_mark_is_told_from_the_file_or_not_at_all(read, cells, seconds):
    reading = read("url;start_seconds\n" + "".join(f"/a.mp4;{cell}\n" for cell in cells))
    assert [job["start_seconds"] for job in reading.jobs] == seconds
    assert seconds or "decimal or a thousands mark" in reading.errors[2]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b"/b.mp4,1.5,9,\n", "start_frame is '1.5', which is not a whole number"),
        (b"/b.mp4,#REF!,9,\n", "not a number"),
        (b"/b.mp4,9,1,\n", "end_frame 1 is before start_frame 9"),
        (b",1,9,\n", "the url is blank"),
        (b"Total,1,9,\n", "'Total' is not a URL"),
        (b"/b.mp4,1,9,red,blue\n", "cell 5 has no column name"),
        (b"/b.mp4,1", "may have been cut off"),
        (b'/b.mp4,1,9,"5 inch\n/c.mp4,1,9,7 inch"\n', "closes on line 5, with other rows inside it"),
    ],
)
def test_a_wrong_row_names_its_line_and_spoils_no_other(read, row, cause):
    reading = read(CLEAN.encode() + row)
    assert reading.jobs == JOBS
    assert cause in reading.errors[4]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN + '/b.mp4,1,9,"open\n/c.mp4,1,9,\n', "line 4: a quote is not closed"),
        (CLEAN + '/b.mp4,1,9,"open\n', "line 4: a quote is not closed"),
        ("url,start_frame,Start Frame\n/a.mp4,1,2\n", "both give `start_frame`"),
        ("url,x,x\n/a.mp4,1,2\n", "the column 'x' appears twice"),
        (b"PK\x03\x04\x14\0 a workbook", "save the sheet as CSV"),
        (b"\0\0\0\x18ftypmp42\0\0\0\0", "not a text file"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cannot read"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_whole(read, content, cause):
    with pytest.raises(ConfigError, match=cause):
        read(content)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "Привет мир"),
        ("cp1252", "Grüße aus Köln, für Müller"),
        ("big5", "機器人拿起桌上的杯子"),
        ("shift_jis", "ロボットがコップを持ち上げる"),
        ("euc_kr", "로봇이 컵을 집어 듭니다"),
    ],
)
def test_an_encoding_is_found_however_late_it_shows_and_is_said(read, encoding, text, pack):
    reading = read(pack(("url,x\n" + f"/a.mp4,{'x' * 5000}\n" * 60 + f'/b.mp4,"{text}"\n').encode(encoding)))
    assert reading.jobs[-1]["metadata"] == {"x": text}
    assert "If that is wrong, give --encoding" in reading.told


def test_a_stray_byte_spoils_only_its_row_of_a_named_encoding(read):
    reading = read(CLEAN.encode() + b"/b.mp4,1,9,caf\xe9\n", encoding="utf-8")
    assert reading.jobs == JOBS
    assert "not in the file's encoding" in reading.errors[4]


@pytest.mark.parametrize("text", ["Zürich", "机器人拿起杯子", "“quoted”"])
def test_a_stray_byte_does_not_garble_the_other_rows_of_utf_8(read, text):
    reading = read(f"url,x\n/{text}.mp4,{text}\n".encode() + b"/b.mp4,caf\xe9\n")
    assert reading.jobs == [{"url": f"/{text}.mp4", "metadata": {"x": text}}]
    assert "not in the file's encoding" in reading.errors[3]


def test_a_clip_above_the_header_is_not_taken_for_a_title(read):
    assert "above the header" in read("/first.mp4,1,2,\n" + CLEAN).errors[1]


@pytest.mark.parametrize("header", ["", "url\n", "My clips\n\nURL\n"])
def test_a_plain_list_keeps_the_commas_and_spaces_in_its_urls(read, header):
    urls = ["https://host/w_300,h_200/a.mp4?x=1,2", "/data/my clip 2.mp4"]
    reading = read(header + "# a comment\n" + "\n\n".join(urls))
    assert (reading.jobs, reading.errors) == ([{"url": url} for url in urls], {})


@pytest.mark.parametrize(
    "line", ["/a.mp4,0,299", "/a.mp4 0 299", "s3://b/a\t0", "https://h/a?b=1;0;9", "7,s3://b/a.mp4"]
)
def test_a_table_without_a_header_is_not_taken_for_a_list(read, line):
    assert "add a header line" in read(line + "\n").errors[1]
