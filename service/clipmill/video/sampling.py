"""Plan a span's frames, decode them, and convert them to RGB."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from clipmill.clip import Clip, Planner, SpanInfo, Split
from clipmill.schema.result import VideoInfo
from clipmill.video.decode.reader import Reader
from clipmill.video.demux.container import Container, fraction
from clipmill.video.image.measure import Meter, flags_of
from clipmill.video.image.transform import Decoded, deinterlace, to_rgb
from clipmill.video.timeline import Timeline, choose, split

# Matroska and FLV round both ends of a span to the millisecond.
_ROUNDED_SECONDS = 0.002


def sample_frames(
    container: Container, reader: Reader, frames: Timeline, planner: Planner, size: tuple[int, int] | None = None
) -> Clip | Split:
    """The clip has no key yet."""
    display_size = size or reader.opening.display_size
    plan = planner(SpanInfo(frames.count, frames.duration, *display_size))
    video = describe_video(container, frames, display_size)
    if plan.windows > 1:
        return Split(frames.first, frames.last, split(frames, plan.windows), plan.flags, video=video)
    plans = [plan, *plan.others.values()]
    chosen = [choose(frames, each.count) for each in plans]
    stacks = [
        np.empty((len(own), each.height, each.width, 3), np.uint8) for each, own in zip(plans, chosen, strict=True)
    ]
    numbers = sorted(set().union(*chosen))
    for number, decoded in zip(numbers, progressive(reader, frames, numbers), strict=True):
        if size is None and number == chosen[0][0] and decoded.display_size != display_size:
            # The video has changed its size since its first frame.
            return sample_frames(container, reader, frames, planner, decoded.display_size)
        for each, own, pixels in zip(plans, chosen, stacks, strict=True):
            if number in own:
                pixels[own.index(number)] = to_rgb(decoded, display_size, each.width, each.height)
    # Between two frames the decoder would push this work's code out of the processor's caches.
    meter = Meter()
    for rgb in stacks[0]:
        meter.see(rgb)
    measurements = meter.measurements()
    clip, *others = (
        Clip(pixels, tuple(own), tuple(map(frames.seconds, own)), frames.first, frames.last, frames.duration, key="")
        for own, pixels in zip(chosen, stacks, strict=True)
    )
    return replace(
        clip,
        flags=plan.flags + flags_of(measurements),
        video=video,
        measurements=measurements,
        others=dict(zip(plan.others, others, strict=True)),
    )


def describe_video(container: Container, frames: Timeline, size: tuple[int, int]) -> VideoInfo:
    """The frame rate is the stream's own if these frames keep to it, and else their average."""
    stated = filter(None, map(fraction, (container.stream.guessed_rate, container.stream.average_rate)))
    kept = (rate for rate in stated if abs(frames.count / rate - frames.duration) < _ROUNDED_SECONDS)
    return VideoInfo(
        width=size[0],
        height=size[1],
        fps=round(float(next(kept, frames.count / frames.duration)), 3),
        codec=container.codec,
        start_seconds=round(frames.start, 6),
        end_seconds=round(frames.end, 6),
    )


def progressive(reader: Reader, frames: Timeline, numbers: Sequence[int]) -> Iterator[Decoded]:
    """The frames with these numbers. From the first interlaced one on, their neighbours are decoded too."""
    if not reader.opening.frame.interlaced_frame:
        for done, decoded in enumerate(reader.frames(numbers)):  # noqa: B007
            if decoded.frame.interlaced_frame:
                break
            yield decoded
        else:
            return
        numbers = numbers[done:]
    around = [range(max(number - 1, frames.first), min(number + 1, frames.last) + 1) for number in numbers]
    coming = reader.frames(sorted(set().union(*around)))
    held: dict[int, Decoded] = {}
    for number, neighbours in zip(numbers, around, strict=True):
        held = {near: held.get(near) or next(coming) for near in neighbours}
        decoded = held[number]
        if decoded.frame.interlaced_frame:
            decoded = replace(decoded, frame=deinterlace([near.frame for near in held.values()], decoded.frame))
        yield decoded
