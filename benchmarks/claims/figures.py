"""The table of a run's scores."""

from collections import defaultdict

import numpy as np

_THRESHOLDS = (0.3, 0.5)


def auroc(true, false):
    """The chance that a true sentence has more support than a false one; a tie counts half."""
    return float((np.sign(np.subtract.outer(true, false)).mean() + 1) / 2)


def table(rows):
    tests = defaultdict(list)
    for row in rows:
        if row["true"] is not None:
            tests[row["test"], row["claims"], "grey" if row["blind"] else "video"].append(row)
    kept = " | ".join(f"Kept at {threshold}: true, false" for threshold in _THRESHOLDS)
    lines = [f"| Test | Claims | Sees | True, false | AUROC (95%) | {kept} |", "| --- " * (5 + len(_THRESHOLDS)) + "|"]
    for names, group in sorted(tests.items()):
        true, false = by_truth(group)
        if true.size and false.size:
            cells = [*names, f"{true.size}, {false.size}", f"{auroc(true, false):.2f} ({interval(group)})"]
            cells += [f"{(true >= least).mean():.0%}, {(false >= least).mean():.0%}" for least in _THRESHOLDS]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def by_truth(rows):
    return [np.array([row["support"] for row in rows if row["true"] is truth]) for truth in (True, False)]


def interval(rows):
    """By resampling clips, since the sentences of one clip are not independent."""
    clips = defaultdict(list)
    for row in rows:
        clips[row["clip"]].append(row)
    groups = list(clips.values())
    draws = np.random.default_rng(0).integers(len(groups), size=(1000, len(groups)))
    samples = (by_truth([row for at in draw for row in groups[at]]) for draw in draws)
    low, high = np.percentile([auroc(true, false) for true, false in samples if true.size and false.size], [2.5, 97.5])
    return f"{low:.2f} to {high:.2f}"
