"""Draw a seeded sample of a manifest's jobs.

Each job is ranked by a hash of the seed and its id, and the lowest ranks are drawn. So a sample follows neither the
manifest's order nor its form, and a larger one holds a smaller one.
"""

import hashlib
import heapq
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from clipmill.manifests.locations import SCHEME, absolute
from clipmill.schema.job import Job

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Sample:
    size: int
    seed: int = 0

    def draw(self, items: Iterable[_Item], key: Callable[[_Item], str]) -> list[_Item]:
        """In the given order, with each key once. It holds only the sample in memory."""
        drawn: dict[int, _Item] = {}
        negated: list[int] = []
        for item in items:
            rank = int.from_bytes(hashlib.sha256(f"{self.seed}:{key(item)}".encode()).digest())
            if rank in drawn:
                continue
            drawn[rank] = item
            heapq.heappush(negated, -rank)
            if len(negated) > self.size:
                del drawn[-heapq.heappop(negated)]
        return list(drawn.values())


def submitted_id(job: Job) -> str:
    """`label` leaves a relative path as it is, and must draw the same clips as `submit`, which does not."""
    relative = not job.url.startswith(("/", "file:")) and not SCHEME.match(job.url)
    return (job.model_copy(update={"url": absolute(job.url)}) if relative else job).id
