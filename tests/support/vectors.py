"""Results with embeddings."""

import numpy as np

from tests.support.campaigns import result


def embedded(job_id, vector, *, by="siglip", revision="r1", task="embedding", alone=False, **fields):
    """With `alone`, as a recipe with only this task gives it."""
    row = result(job_id, **fields) | {task: [round(float(number), 6) for number in vector]}
    row["details"]["embedded_by"] = {task: {"name": by, "revision": revision}}
    if alone:
        del row["caption"], row["tag"]
        row["details"]["confidence"] = {}
    return row


def turned(degrees):
    """Two of these are as similar as the cosine of the angle between them."""
    return [np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), 0, 0]


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
