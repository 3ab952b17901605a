"""A clip's row has the newest answer to each task, whatever the source."""

import hashlib
import json
import random

import pytest

from clipmill.labels.reading import open_labels
from clipmill.labels.selection import Selection
from clipmill.settings import Settings
from tests.support.campaigns import clipmill, result, write_jobs

SECOND = "2026-03-02T00:00:00Z"


def later(job_id, recipe, details=(), **answers):
    row = {key: value for key, value in result(job_id, confidence=None).items() if key not in ("caption", "tag")}
    row["details"] |= {"recipe": {"name": recipe, "hash": recipe * 2}, "labelled_at": SECOND, **dict(details)}
    return row | answers


def failure(job_id):
    return {"job_id": job_id, "url": "/a.mp4", "error": {"code": "engine_error", "message": "no"}}


def rows_of(source, *, history=False):
    with open_labels(source, Settings(), Selection(skipped=True), failures=True, history=history) as labels:
        return [json.loads(doc) for (doc,) in labels.scratch.query("SELECT doc FROM labels ORDER BY position")]


@pytest.fixture
def merged(tmp_path):
    def row(*outcomes):
        [only] = rows_of(write_jobs(tmp_path / "labels.jsonl", outcomes))
        return only

    return row


def test_a_single_result_is_exported_byte_for_byte(tmp_path):
    line = json.dumps(result("a", score="X", novel={"a": None, "": {}}), ensure_ascii=False).replace('"X"', "1.50")
    (tmp_path / "in.jsonl").write_text(f"\ufeff\r\n{json.dumps(result('a'))}\r\n{line}\r\n  \n")
    clipmill(None, "export", tmp_path / "out.jsonl", "--from", tmp_path / "in.jsonl")
    assert (tmp_path / "out.jsonl").read_bytes() == f"{line}\n".encode()


def test_a_second_pass_adds_to_the_row_and_says_where_each_answer_is_from(merged):
    first, second = result("a", metadata={"shard": 7, "gone": None}), later("a", "mood", mood="Calm.")
    row, made = merged(first, second), {"model": first["details"]["model"]}
    origin = row["details"].pop("origin")
    assert row == first | {"mood": "Calm.", "details": second["details"] | {"confidence": {"tag": 0.9}}}
    assert origin["caption"] == origin["tag"] == made | {"recipe": first["details"]["recipe"]}
    assert origin["mood"] == made | {"recipe": second["details"]["recipe"], "labelled_at": SECOND}


def test_a_redone_answer_loses_its_claims_and_flags_even_in_a_result_of_an_earlier_release(merged):
    first = result("a", flags=["damaged_frames", "short_answer", "unsupported_claim"])
    first["details"]["claims"] = {"caption": [{"text": "A cat.", "support": 0.1}]}
    row = merged(first, later("a", "better", caption="A dog."))
    assert (row["caption"], row["tag"], row["details"]["flags"]) == ("A dog.", first["tag"], ["damaged_frames"])
    assert "claims" not in row["details"]


def test_a_pass_without_frames_keeps_what_was_measured_and_a_check_keeps_the_answer(merged):
    first = result("a")
    first["details"]["video"] = {"width": 640}
    blind = {"frames": {"indices": [], "seconds": [], "width": 0, "height": 0}, "claims": {"caption": []}}
    assert "claims" not in merged(first, later("a", "other", blind))["details"], "of a caption that it left out"
    blind["checked_by"] = {"caption": "judge"}
    row = merged(first, later("a", "judge", blind))
    assert (row["caption"], row["details"]["claims"]) == (first["caption"], {"caption": []})
    assert (row["details"]["frames"], row["details"]["video"]) == (first["details"]["frames"], {"width": 640})


def test_a_check_of_a_caption_that_has_been_redone_does_not_count(merged):
    def check(text, support):
        claims, digest = [{"text": text, "support": support}], hashlib.sha256(text.encode()).hexdigest()
        details = {"claims": {"caption": claims}, "checked_by": {"caption": "j"}, "checked_text": {"caption": digest}}
        return later("a", "judge", details)

    passes = [result("a", caption="A cat."), later("a", "better", caption="Un café.")]
    assert "claims" not in merged(*passes, check("A cat.", 0.1))["details"]
    row = merged(*passes, check("Un café.", 0.9), check("A cat.", 0.1))
    assert (row["caption"], row["details"]["claims"]["caption"][0]["support"]) == ("Un café.", 0.9)


def test_an_answer_of_a_named_model_is_credited_to_it(merged):
    named = {"models": {"large": {"name": "org/large", "revision": "1"}}, "written_by": {"mood": "org/large"}}
    details = merged(later("a", "two", named, mood="Calm.", light="Dim."), later("a", "last", caption="A."))["details"]
    assert {task: made["model"]["name"] for task, made in details["origin"].items()} == {
        **{"mood": "org/large", "light": "qwen", "caption": "qwen"}
    }
    assert details.items() >= named.items()


TASKS = ("caption", "tag", "mood", "light")


def random_outcome(dice, job_id, number):
    if dice.random() < 0.15:
        return failure(job_id) | {"partial_answers": {"caption": str(number)}}
    tasks = dice.sample(TASKS, dice.randint(0, 3))
    values = [f"text {number}", {"primary_category": str(number), "sub_tags": {str(number % 3): None}}, [number], None]
    answers = {task: dice.choice(values) for task in tasks}
    answered = [task for task in tasks if answers[task] is not None]
    checked = [task for task in TASKS if dice.random() < (0.4 if task in answered else 0.05)]
    owned = {task: ["retried"] for task in answered if dice.random() < 0.3}
    for task in (task for task in checked if dice.random() < 0.5):
        owned[task] = [*owned.get(task, []), "unsupported_claim"]
    details = {
        "labelled_at": f"2026-03-02T00:00:0{dice.randrange(4)}Z",
        "confidence": {task: number / 1e4 for task in answered if dice.random() < 0.5},
        "flags": sorted({flag for flags in owned.values() for flag in flags} | {f"of-clip-{number}"}),
        **({"claims": {task: [{"text": str(number), "support": 0.5}] for task in checked}} if checked else {}),
        **({"checked_by": dict.fromkeys(checked, f"judge {number}")} if checked else {}),
        **({"answer_flags": owned} if owned else {}),
        **({} if tasks else {"skipped": "motion"}),
    }
    row = later(job_id, dice.choice("abc"), details, **answers)
    return row | dice.choice([{}] * 12 + [{"url": "s3://clips/other.mp4"}, {"end_frame": 5}])


def plain_model(outcomes):
    """Apply each result in turn to a dict of what is known."""
    results = sorted((row for row in outcomes if "error" not in row), key=lambda row: row["details"]["labelled_at"])
    if not results:
        return outcomes[-1]
    newest = results[-1]
    answers, checks = {}, {}
    for row in (row for row in results if all(row[key] == newest[key] for key in ("url", "end_frame"))):
        answered = [task for task in TASKS if row.get(task) is not None]
        answers |= dict.fromkeys(answered, row)
        checks |= dict.fromkeys([*answered, *row["details"].get("claims", {})], row)
    parts = [row for row in results if any(row is part for part in (newest, *answers.values(), *checks.values()))]
    if len(parts) == 1:
        return newest

    def by_task(key, sources):
        return {task: row["details"][key][task] for task, row in sources.items() if task in row["details"].get(key, {})}

    owned = {task: [f for f in flags if f == "retried"] for task, flags in by_task("answer_flags", answers).items()}
    for task, flags in by_task("answer_flags", checks).items():
        owned[task] = owned.get(task, []) + [flag for flag in flags if flag == "unsupported_claim"]
    flags = {flag for row in parts for flag in row["details"]["flags"] if flag.startswith("of-clip")}
    made = ("recipe", "model", "labelled_at")
    optional = {
        "claims": by_task("claims", checks),
        "checked_by": by_task("checked_by", checks),
        "answer_flags": {task: flags for task, flags in owned.items() if flags},
        "origin": {task: {key: row["details"][key] for key in made} for task, row in answers.items()},
    }
    details = {key: value for key, value in newest["details"].items() if key not in optional}
    details |= {"confidence": by_task("confidence", answers), "flags": sorted(flags.union(*owned.values()))}
    blanks = {task: None for row in parts for task in TASKS if task in row}
    details |= {key: value for key, value in optional.items() if value}
    return newest | blanks | {task: row[task] for task, row in answers.items()} | {"details": details}


@pytest.mark.parametrize("seed", range(3))
def test_the_view_agrees_with_a_plain_model_of_the_rule(tmp_path, seed):
    dice = random.Random(seed)
    outcomes = [random_outcome(dice, str(dice.randrange(300)), number) for number in range(1200)]
    source, by_job, by_recipe = write_jobs(tmp_path / "labels.jsonl", outcomes), {}, {}
    for row in outcomes:
        by_job.setdefault(row["job_id"], []).append(row)
    for job_id, its in by_job.items():
        for row in [row for row in its if "error" not in row] or its:
            by_recipe.setdefault((job_id, row.get("details", {}).get("recipe", {}).get("hash")), []).append(row)

    def in_order(rows):
        return sorted(rows, key=lambda row: (row["job_id"], row.get("details", {}).get("recipe", {}).get("hash")))

    assert in_order(rows_of(source)) == in_order(map(plain_model, by_job.values()))
    assert in_order(rows_of(source, history=True)) == in_order(map(plain_model, by_recipe.values()))


def test_an_export_with_a_later_pass_gives_the_answers_that_all_the_results_give(tmp_path):
    passes = [result("a"), later("a", "mood", mood="Calm."), later("a", "better", caption="A dog.")]
    clipmill(None, "export", out := tmp_path / "out.jsonl", "--from", write_jobs(tmp_path / "two.jsonl", passes[:2]))
    out.write_text(out.read_text() + json.dumps(passes[2]))
    assert rows_of(out) == rows_of(write_jobs(tmp_path / "all.jsonl", passes))
    assert "1 row" in clipmill(None, "export", tmp_path / "a.csv", "--from", out, "--recipe", "default").stdout


@pytest.mark.parametrize("sign", ["usage", "windows"])
def test_frames_that_were_only_embedded_do_not_replace_those_that_the_caption_is_about(merged, sign, tmp_path):
    window = {"start_frame": 0, "end_frame": 299, "start_seconds": 0, "end_seconds": 10, "answers": {"caption": "A."}}
    first = result("a")
    first["details"] |= {"windows": [], sign: {"usage": {"prompt_tokens": 900}, "windows": [window]}[sign]}
    frames = {"indices": [1], "seconds": [0.03], "width": 64, "height": 64}
    seen = {"frames": frames, "windows": [window | {"answers": {}}], "usage": {"prompt_tokens": 0}}
    embedded = later("a", "embed", seen | {"embedded_by": {"embedding": {"name": "siglip"}}}, embedding=[0.6, 0.8])
    both = write_jobs(tmp_path / "both.jsonl", [first, embedded])
    clipmill(None, "export", stored := tmp_path / "both.parquet", "--from", both, "--history")
    for row in (merged(first, embedded), merged(merged(first, embedded), embedded), *rows_of(stored)):
        assert row["details"]["frames"] == first["details"]["frames"]
        assert row["details"]["windows"] == first["details"]["windows"]
        assert row["details"]["embedded_by"].keys() == {"embedding"}
    written = later("a", "mood", seen | {"usage": {"prompt_tokens": 9}}, mood="Calm.")
    assert merged(first, embedded, written)["details"]["frames"] == frames
