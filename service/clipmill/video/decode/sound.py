"""The sound that goes with some frames of a video."""

from collections.abc import Iterator
from contextlib import closing, suppress
from fractions import Fraction
from itertools import chain, groupby
from typing import Any

import av
import av.filter
import numpy as np
from av import AudioFrame
from av.audio.stream import AudioStream
from av.stream import Discard, Disposition
from numpy.typing import NDArray

from clipmill.clip import SOUND_RATE
from clipmill.video.decode.reader import Clock, Reader
from clipmill.video.demux.container import Container
from clipmill.video.pool.heartbeat import heartbeat

RATE = 48000
# A sound is stored within this time of its picture, and a decoder needs less to settle after a seek.
_MARGIN_SECONDS = 1.5
_JUMP_SECONDS = 0.25
# Only for whole numbers does FFmpeg scale a downmix by itself so that the channels' sum cannot clip.
_DOWNMIX = {"rematrix_maxval": "1"}


def sound_track(container: Container) -> AudioStream | None:
    """The one that a player would choose."""
    tracks = [track for track in container.input.streams.audio if track.codec_context and track.codec_context.rate]
    return min(tracks, key=lambda track: not track.disposition & Disposition.default, default=None)


def sound_frames(video: Container, reader: Reader, start: float, duration: float, layout: str) -> Iterator[AudioFrame]:
    """`start` counts from the video's first frame. Where the sound is missing or damaged there is silence."""
    graph, samples = av.filter.Graph(), round(duration * RATE)
    graph.threads = 1
    graph.link_nodes(
        graph.add("abuffer", sample_rate=str(RATE), sample_fmt="fltp", channel_layout=layout, time_base=f"1/{RATE}"),
        graph.add("aresample", "async=1:min_hard_comp=0.01:first_pts=0"),
        graph.add("apad", whole_len=str(samples)),
        graph.add("atrim", end_sample=str(samples)),
        graph.add("abuffersink"),
    ).configure()
    frame, clock = None, reader.clock(start - _MARGIN_SECONDS)
    with closing(video.reopened()) as container:
        for frame in _converted(_decoded(container, clock, start, duration), layout):
            yield from _filtered(graph, frame)
    if frame is not None:
        yield from _filtered(graph, None)


def mono_samples(video: Container, reader: Reader, start: float, duration: float) -> NDArray[np.float32]:
    """As speech models take it."""
    frames = sound_frames(video, reader, start, duration, "mono") if duration > 0 else ()
    resampler = av.AudioResampler("flt", "mono", SOUND_RATE)
    pieces = [out.to_ndarray()[0] for frame in chain(frames, [None]) for out in resampler.resample(frame)]
    return np.nan_to_num(np.concatenate([np.zeros(0, np.float32), *pieces], dtype=np.float32))


def _converted(frames: Iterator[AudioFrame], layout: str) -> Iterator[AudioFrame]:
    """A broadcast may change its channels or its rate with the programme, and a resampler takes only one kind."""
    for _, alike in groupby(frames, lambda frame: (frame.rate, frame.format.name, frame.layout.name)):
        resampler = av.AudioResampler("fltp", layout, RATE, options=_DOWNMIX)
        for frame in chain(alike, [None]):
            yield from resampler.resample(frame)


def _filtered(graph: av.filter.Graph, frame: AudioFrame | None) -> Iterator[AudioFrame]:
    heartbeat()
    with suppress(EOFError):  # `atrim` has all that it needs
        graph.push(frame)
    with suppress(BlockingIOError, EOFError):
        while isinstance(ready := graph.pull(), AudioFrame):
            yield ready


def _decoded(container: Container, clock: Clock, start: float, duration: float) -> Iterator[AudioFrame]:
    """From a little before the start, and timed from it."""
    track = sound_track(container)
    assert track is not None
    track.discard = Discard.default
    if clock.place:
        container.seek(*clock.place)
    begins = [float(origin * container.tick) + start for origin in clock.origins]
    begin, previous = begins[0], clock.seconds - start
    for packet in _packets(container, track):
        heartbeat()
        if packet.stream is not track:
            continue
        if packet.pts is not None and packet.time_base:
            stamp = float(packet.pts * packet.time_base)
            if abs(stamp - begin - previous) > _JUMP_SECONDS:  # it follows the jump of the frames that closes its own
                begin = min((abs(stamp - other - previous), other) for other in begins)[1]
            previous = stamp - begin
        if previous > duration + _JUMP_SECONDS:
            return
        with suppress(av.FFmpegError):  # a damaged packet leaves a gap
            for frame in packet.decode() if previous > -_MARGIN_SECONDS else ():
                if frame.time is not None:
                    frame.pts, frame.time_base = round((frame.time - begin) * frame.rate), Fraction(1, frame.rate)
                yield frame


def _packets(container: Container, track: AudioStream) -> Iterator["av.Packet[Any]"]:
    with suppress(av.FFmpegError, IndexError):
        yield from container.input.demux(container.stream, track)
    container.file.raise_error()
