"""A folder on a disk and one in a store behave alike."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from clipmill.errors import ConfigError, StoreDown
from clipmill.settings.sources import SourceSettings
from clipmill.storage.output import locate


@pytest.fixture(params=["disk", pytest.param("store", marks=pytest.mark.slow)])
def folder(request, tmp_path):
    if request.param == "disk":
        return locate(f"file://{tmp_path}/out", SourceSettings())
    store = request.getfixturevalue("s3").store(access_key_id="admin")
    return locate(f"s3://clips/{tmp_path.name}/", SourceSettings(stores={"s3": store}))


def test_a_file_appears_whole_or_not_at_all(folder):
    content, file = os.urandom(9 << 20), folder / "a=1/红 b.tar"
    with file.writing() as path:
        path.write_bytes(content)
        assert not file.is_file()
    with pytest.raises(KeyError), file.writing() as path:
        path.write_bytes(b"half")
        raise KeyError
    assert folder.files() == {"a=1/红 b.tar": len(content)}
    assert file.read_bytes() == content
    assert not (folder / "a=1").is_file()
    file.delete()
    file.delete()
    assert folder.files() == {}
    with pytest.raises(ConfigError, match="cannot read"):
        file.read_bytes()


def test_of_those_who_create_a_file_at_once_all_see_one_winner(folder):
    def create(number):
        (folder / "pin").create(b"%d" % number)
        return (folder / "pin").read_bytes()

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(create, range(8)))) == 1


def test_a_store_that_does_not_answer_is_down():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        store = {"endpoint": f"http://127.0.0.1:{closed.getsockname()[1]}", "anonymous": True}
        with pytest.raises(StoreDown, match="cannot write s3://clips/a"):
            locate("s3://clips/a", SourceSettings(stores={"s3": store}), retrying=False).write_bytes(b"a")


@pytest.mark.parametrize(
    ("url", "cause"),
    [("s3://clips/a", "no store serves s3://"), ("https://127.0.0.1/a", "web server"), ("", "no file")],
)
def test_a_place_that_cannot_be_written_is_refused_by_its_url(url, cause):
    with pytest.raises(ConfigError, match=cause):
        locate(url, SourceSettings())


def test_a_file_url_names_the_same_place_as_it_does_in_a_job(tmp_path):
    path = tmp_path / "my sets" / "红 100%.jsonl"
    for url in (path.as_uri(), f"file://{path}", f"file://LOCALHOST{path}"):
        locate(url, SourceSettings()).write_bytes(url.encode())
        assert path.read_bytes() == url.encode()


def test_a_name_as_long_as_the_disk_allows_is_written_and_a_longer_one_is_refused(tmp_path):
    locate(path := tmp_path / ("红" * 85), SourceSettings()).write_bytes(b"a")
    assert path.read_bytes() == b"a"
    with pytest.raises(ConfigError, match=r"cannot write .* too long"):
        locate(tmp_path / ("x" * 256), SourceSettings()).write_bytes(b"a")
