"""Draw a seeded sample of a manifest's jobs.

Each job is ranked by a hash of the seed and its id, and the lowest ranks are drawn. So a sample follows neither the
manifest's order nor its form, and a larger one holds a smaller one.
"""

import hashlib
import heapq
from collections.abc import Iterable
from dataclasses import dataclass

from clipmill.manifests.locations import SCHEME, absolute
from clipmill.messages import Job


@dataclass(frozen=True)
class Sample:
    size: int
    seed: int = 0

    def draw(self, jobs: Iterable[Job]) -> list[Job]:
        """In the given order, with each id once. It holds only the sample in memory."""
        drawn: dict[int, Job] = {}
        negated: list[int] = []
        for job in jobs:
            rank = self._rank(job)
            if rank in drawn:
                continue
            drawn[rank] = job
            heapq.heappush(negated, -rank)
            if len(negated) > self.size:
                del drawn[-heapq.heappop(negated)]
        return list(drawn.values())

    def _rank(self, job: Job) -> int:
        # `label` leaves a relative path as it is, and must draw the same clips as `submit`.
        if not job.url.startswith(("/", "file:")) and not SCHEME.match(job.url):
            job = job.model_copy(update={"url": absolute(job.url)})
        return int.from_bytes(hashlib.sha256(f"{self.seed}:{job.id}".encode()).digest())
