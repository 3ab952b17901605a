"""Try a prompt, change it, jump the queue, cancel, and label again, on workers that are never restarted."""

import json
from collections import Counter

from clipmill.kafka import group_members
from clipmill.recipes import load_recipe
from tests.support.campaigns import clipmill, write_jobs
from tests.support.topics import headers_of, wait_for


def manifest(workers, prefix, count):
    """Each clip has a file of its own, so that they spread over the partitions."""
    paths = [workers.video.with_stem(f"{prefix}-{number}") for number in range(count)]
    for path in paths:
        path.hardlink_to(workers.video)
    return write_jobs(workers.folder / f"{prefix}.jsonl", [{"url": str(path), "job_id": path.stem} for path in paths])


def test_every_job_has_one_outcome_through_a_whole_campaign_and_a_kill(topics, workers, tmp_path):
    settings, recipe = topics.settings, tmp_path / "prompt.yaml"
    clips, mistake, rush = (
        manifest(workers, "hold", 60),
        manifest(workers, "mistake", 100),
        manifest(workers, "rush", 5),
    )

    def run(*arguments):
        done = clipmill(topics, *arguments)
        assert done.exit_code == 0, done.output
        return done

    def status(*options):
        return json.loads(run("status", "--json", *options).stdout)

    def listed(*names):
        return {each["name"]: tuple(each[name] for name in names) for each in status()["submissions"]}

    def reconcile(*options):
        done = clipmill(topics, "reconcile", clips, "--json", *options)
        return json.loads(done.stdout), done.stderr

    def write_prompt(prompt):
        recipe.write_text(f"extends: default\ntasks:\n  caption:\n    prompt: {prompt}\n")
        return load_recipe(str(recipe)).hash

    def wait_until_shared_by(count):
        def shared():
            held = [member.partitions for member in group_members(settings)]
            return len(held) == count and all(held) and set().union(*held) == {0, 1, 2}

        wait_for(shared, what=f"{count} workers to share the partitions")

    doomed, survivor = (
        workers.start(pipeline__max_jobs=2, pipeline__canary=False, pipeline__batch_wait_seconds=0.01) for _ in range(2)
    )
    wait_until_shared_by(2)

    first_prompt = write_prompt("Say what moves.")
    run("submit", clips, "--name=trial", "--sample=4", "--recipe", recipe)
    topics.wait_for_outcomes(4)
    assert {each["details"]["recipe"]["hash"] for each in topics.results()} == {first_prompt}

    # The engines hold the first clips, so all that follows finds a backlog.
    workers.flag("hold")
    run("submit", clips, "--name=main", "--recipe", recipe, "--again")
    wait_for(lambda: workers.runs().total() == 2 + 4 + 4, what="both workers to be full")
    run("submit", mistake, "--name=mistake")
    run("submit", rush, "--name=rush", "--urgent")
    assert run("cancel", "mistake").stdout == "mistake: 100 jobs cancelled; 0 were done\n"
    counts, told = reconcile()
    assert (counts["labelled"], counts["labelled_but_pending"]) == (4, 4)
    assert "4 of the labelled jobs are still pending" in told

    doomed.kill()
    wait_until_shared_by(1)
    assert listed("done", "total") == {"trial": (4, 4), "main": (0, 60), "mistake": (0, 100), "rush": (0, 5)}
    workers.flag("hold", raised=False)
    topics.wait_for_outcomes(169)
    started = [*workers.runs()]
    assert max(started.index(f"rush-{number}") for number in range(5)) < 25
    assert not [job_id for job_id in started if job_id.startswith("mistake")]

    second_prompt = write_prompt("Say what moves, and where to.")
    run("submit", clips, "--name=better", "--sample=20", "--recipe", recipe)
    topics.wait_for_outcomes(189)
    assert "the results mix 3 recipes" in run("status").stderr
    assert sorted(reconcile()[0]["mixed"].values()) == [20, 60]
    counts, _ = reconcile("--recipe", recipe, "--missing", tmp_path / "stale.jsonl")
    assert (counts["labelled"], counts["stale"]) == (20, 40)
    run("submit", tmp_path / "stale.jsonl", "--name=rest", "--recipe", recipe)
    run("dlq", "replay", "--code=cancelled", "--limit=10")
    topics.wait_for_outcomes(239)
    topics.settle()

    run("reconcile", clips, "--recipe", recipe)
    run("export", tmp_path / "labels.jsonl", "--latest")
    rows = map(json.loads, (tmp_path / "labels.jsonl").read_text().splitlines())
    recipes = Counter(row["details"]["recipe"]["hash"] for row in rows)
    assert recipes == {second_prompt: 60, load_recipe("default").hash: 15}
    assert listed("done", "dead", "pending") == {
        **{"trial": (4, 0, 0), "main": (60, 0, 0), "mistake": (10, 90, 0)},
        **{"rush": (5, 0, 0), "better": (20, 0, 0), "rest": (40, 0, 0)},
    }

    sent = [
        (job.topic(), job.partition(), job.offset()) for name in settings.job_topics for job in topics.read_all(name)
    ]
    outcomes = [tuple(each["details"]["source"].values()) for each in topics.results()]
    for headers in map(headers_of, topics.dead_letters()):
        topic, partition, offset = (headers[f"clipmill.source.{name}"] for name in ("topic", "partition", "offset"))
        outcomes.append((topic, int(partition), int(offset)))
    assert (len(sent), sorted(outcomes)) == (239, sorted(sent))
    assert workers.runs()["(load)"] == 2
    assert survivor.stop() == 0
