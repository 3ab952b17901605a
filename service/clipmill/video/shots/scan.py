"""Look at every frame of a span once, holding only a block of thumbnails."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from clipmill.clip import Span
from clipmill.video.image.transform import Decoded
from clipmill.video.pool.heartbeat import heartbeat
from clipmill.video.shots.camera import camera_step
from clipmill.video.shots.detector import CONTEXT_FRAMES, mark_frames
from clipmill.video.shots.found import Scan
from clipmill.video.shots.motion import STEP
from clipmill.video.shots.thumbnails import HEIGHT, YUV_SHAPE, Pixels, Thumbnails, write_thumbnail
from clipmill.video.video import Video

_STEP_SECONDS = 0.25


@dataclass(frozen=True, eq=False)
class _Block:
    own: range  # the numbers of the frames to judge
    held: range  # those, and their context
    pictures: Pixels  # of the frames held
    last: Decoded


def scan(video: Video, span: Span, block_frames: int) -> Scan:
    frame_seconds = float(video.container.frame_ticks * video.container.tick)
    stride = min(max(round(_STEP_SECONDS / frame_seconds), 1), CONTEXT_FRAMES)

    def look(frames: Iterator[Decoded]) -> list[tuple[range, NDArray[np.uint8], NDArray[np.void]]]:
        seen = []
        for block in _blocks(frames, block_frames, frame_seconds):
            marks = mark_frames(Thumbnails(block.pictures), 1 / frame_seconds)
            marks = marks[block.own.start - block.held.start :][: len(block.own)]
            seen.append((block.own, marks, np.fromiter(_camera_steps(block, marks, stride), STEP)))
        return seen

    seen, timeline = video.skim(span, CONTEXT_FRAMES, look)
    numbers, marks, stepped = zip(*seen, strict=True)
    steps = np.concatenate(stepped)
    return Scan(
        timeline,
        np.concatenate(marks)[timeline.first - numbers[0].start :][: timeline.count],
        steps[(steps["first"] >= timeline.first) & (steps["first"] <= timeline.last)],
    )


def _blocks(frames: Iterator[Decoded], size: int, frame_seconds: float) -> Iterator[_Block]:
    """Each block's pictures are written over by the next one's, since new memory costs more than scaling a frame."""

    def block(stop: int) -> _Block:
        held = range(decoded.number + 1 - count, decoded.number + 1)
        return _Block(range(start, stop), held, pictures[:count], decoded)

    pictures = np.empty((size + 2 * CONTEXT_FRAMES, *YUV_SHAPE), np.uint8)
    decoded = next(frames)
    start, count = decoded.number, 1
    write_thumbnail(decoded.frame, pictures[0])
    for done, decoded in enumerate(frames, 1):
        heartbeat(done * frame_seconds)
        write_thumbnail(decoded.frame, pictures[count])
        count += 1
        stop = decoded.number + 1 - CONTEXT_FRAMES
        if stop % size == 0 and stop > start:
            yield block(stop)
            context = pictures[:count][-2 * CONTEXT_FRAMES :]
            start, count = stop, len(context)
            pictures[:count] = context
    yield block(decoded.number + 1)


def _camera_steps(
    block: _Block, marks: NDArray[np.uint8], stride: int
) -> Iterator[tuple[int, int, tuple[float, float, float]]]:
    """`marks` are those of the block's own frames. A step that leaves its shot would never be used."""

    def upright(number: int) -> Pixels:
        return block.last.orientation.apply(block.pictures[number - block.held.start, :HEIGHT, :, None])[..., 0]

    for first in block.own[-block.own.start % stride :: stride]:
        if (last := first + stride) in block.held and not marks[first - block.own.start + 1 :][:stride].any():
            yield first, last, camera_step(upright(first), upright(last), block.last.display_size)
