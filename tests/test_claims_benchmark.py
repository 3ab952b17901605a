import json
import sys
from contextlib import closing

import pytest
from PIL import Image

from benchmarks.claims import judge
from benchmarks.claims.__main__ import main
from benchmarks.claims.figures import auroc
from tests.support.chat_server import ChatServer, completion, verdict
from tests.support.videos import write_video


def test_auroc_is_the_share_of_pairs_in_order():
    assert auroc([0.9, 0.5, 0.2], [0.5, 0.1]) == pytest.approx(4.5 / 6)


def test_a_folder_gives_a_table_and_a_second_run_asks_nothing(tmp_path, monkeypatch, capsys):
    captions = {"a.mp4": ["A man walks."], "b.mp4": ["A man runs.", " "]}
    (tmp_path / "captions.json").write_text(json.dumps(captions), "utf-8-sig")
    for name in captions:
        write_video(tmp_path / name)

    def answer(body):
        content = body["messages"][0]["content"]
        return verdict(0.1 if "woman" in json.dumps(content) else 0.9) if "top_logprobs" in body else completion()

    with closing(ChatServer()) as server:
        server.answer = answer
        engine = {"KIND": "openai", "MODEL": "mine", "FAMILY": "images", "BASE_URL": server.address}
        for name, value in engine.items():
            monkeypatch.setenv(f"CLIPMILL_ENGINE__{name}", value)
        monkeypatch.setattr(sys, "argv", ["claims", str(tmp_path), "--out", str(tmp_path / "scores.jsonl")])
        monkeypatch.setattr("benchmarks.claims.__main__.configure_logs", lambda level: None)
        main()
        table, posts = capsys.readouterr().out, len(server.posts)
        main()
        assert len(server.posts) == posts
    assert "| one word | sentences | video | 2, 2 | 1.00 (1.00 to 1.00) | 100%, 0% | 100%, 0% |" in table
    assert "| other clip | sentences | grey | 2, 2 | 0.50 " in table
    assert table.endswith(capsys.readouterr().out)


def test_a_named_judge_is_scored_on_each_half_and_asked_nothing_twice(tmp_path, monkeypatch, capsys):
    rows = [
        {"id": "1", "stage 2": {"A dog.": 1, "A unicorn.": 0, "Disputed.": 1}},
        {"id": "1", "stage 2": {" A dog.": 1, "Disputed.": 0}},
        {"id": "2", "stage 2": {"A toy unicorn.": 1, "A cat.": 0}},
    ]
    (tmp_path / "facts.jsonl").write_text("\r\n".join(map(json.dumps, rows)), "utf-8-sig")
    for name in "12":
        Image.new("RGB", (64, 48)).save(tmp_path / f"picture_{name}.png")
    with closing(ChatServer()) as server:
        server.answer = lambda body: verdict(0.4 if "unicorn" in json.dumps(body) else 0.9)
        named = {"mine": {"kind": "openai", "model": "m", "family": "images", "base_url": server.address}}
        monkeypatch.setenv("CLIPMILL_MODELS", json.dumps(named))
        monkeypatch.setattr(judge, "configure_logs", lambda level: None)
        arguments = [tmp_path / "facts.jsonl", tmp_path, "--out", tmp_path / "out.jsonl", "--model", "mine"]
        for questions in (["So {claim}"], ["So {claim}", "Or {claim}"]):
            monkeypatch.setattr(sys, "argv", ["judge", *map(str, arguments), *(f"--question={q}" for q in questions)])
            judge.main()
        assert sum("image_url" in json.dumps(body) for _, _, body in server.posts) == 2 * 4
    table = capsys.readouterr().out
    assert '| "Or {claim}" | chosen on | 1, 1 | 1.00 (1.00 to 1.00) | 100%, 0% | 100%, 100% | 100%, 100% |' in table
    assert '| "Or {claim}" | held out | 1, 1 | 0.00 (0.00 to 0.00) | 100%, 0% | 0%, 0% | 0%, 0% |' in table
