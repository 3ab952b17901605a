"""Open a video so that FFmpeg can read its bytes and nothing else."""

import math
import os
from collections.abc import Generator, Iterator
from fractions import Fraction
from typing import Any, TypeAlias, cast

import av
import av.logging
from av.stream import Discard, Disposition
from av.video.stream import VideoStream

from clipmill.errors import Code, JobError, Stage
from clipmill.storage.source import ByteSource
from clipmill.video.demux.bitstream import Bitstream
from clipmill.video.demux.diagnosis import cut_off, misjudged_format, promised_size, unreadable, why_not_video
from clipmill.video.demux.presentation import Presentation, decoder_for, preference

# No playlists, scripts or image sequences, which name other files. Audio is opened only to say what it is.
_FORMATS = (
    "mov,matroska,mpegts,avi,flv,live_flv,gif,apng,asf,mpeg,mxf,nut,ogg,rm,dv,ivf,yuv4mpegpipe,"
    "mp3,aac,ac3,eac3,flac,wav,w64,aiff,amr,caf"
)
_RAW_FORMATS = ("h264", "hevc", "vvc", "av1", "obu", "m4v", "mpegvideo", "mjpeg", "h263", "vc1")
_NOTHING_ELSE = {"protocol_whitelist": "none", "format_whitelist": ",".join([_FORMATS, *_RAW_FORMATS])}
# Before 19, PyAV refuses a file whose title is not UTF-8. Since then it does not know the option.
_LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
_STILLS = Disposition.attached_pic | Disposition.timed_thumbnails
_DECODER_PARAMETERS = (
    "extradata", "width", "height", "bits_per_coded_sample", "reorder_depth", "field_order",
    "color_range", "colorspace", "color_trc", "color_primaries",
)  # fmt: skip

Packet: TypeAlias = "av.Packet[VideoStream]"

# Demuxers report the bytes that they skip only by logging. PyAV counts errors even at a level that shows none.
av.logging.set_level(av.logging.PANIC)


class _File:
    """A source as FFmpeg wants it. An error is kept for later: FFmpeg would turn it into `invalid data`."""

    def __init__(self, source: ByteSource) -> None:
        self._source = source
        self._position = 0
        self.error: Exception | None = None

    def read(self, count: int) -> bytes:
        try:
            data = b"" if self.error else self._source.read(self._position, count)
        except Exception as error:
            self.error, data = error, b""
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (self._source.size if whence == os.SEEK_END else self._position if whence else 0)
        if position < 0:
            return -1
        self._position = position
        return position

    def tell(self) -> int:
        return self._position

    def raise_error(self) -> None:
        if self.error is not None:
            raise self.error


class Container:
    """The packets of a file's main video stream."""

    def __init__(self, source: ByteSource, max_pixels: int) -> None:
        self._source = source
        self.max_pixels = max_pixels
        self.faults = 0  # how often the demuxer has complained
        self.parameters_change = False  # the demuxer says so once, and not when the same packets are read again
        self._open()
        self.format = self.input.format.name.partition(",")[0]
        self.seeks_by_byte = self.format in ("mpegts", "mpeg")
        context = self.stream.codec_context
        self.codec = context.codec.canonical_name
        self.decoder = decoder_for(self.stream)
        self.parameters = {name: getattr(context, name) for name in _DECODER_PARAMETERS}
        self.bitstream = Bitstream(self.codec, context.extradata)
        self.pixel_aspect = fraction(self.stream.sample_aspect_ratio) or Fraction(1)
        self.coded_pixel_aspect = fraction(context.sample_aspect_ratio)
        self.tick = fraction(self.stream.time_base) or Fraction(1, 90000)
        rates = [self.stream.guessed_rate, self.stream.average_rate]
        if self.format in _RAW_FORMATS:
            rates = [context.framerate]
        rate = next((rate for rate in map(fraction, rates) if rate and rate < 1000), Fraction(25))
        self.frame_ticks = max(round(1 / rate / self.tick), 1)  # how long a frame usually lasts

    def _open(self) -> None:
        self.file = _File(self._source)
        try:
            self.input = av.open(
                self.file,
                "r",
                format=misjudged_format(self._source),
                buffer_size=1 << 16,
                container_options=_NOTHING_ELSE,
                options={"max_pixels": str(padded_pixels(self.max_pixels)), "threads": "1", "skip_loop_filter": "all"},
                **_LENIENT_TAGS,
            )
        except av.FFmpegError:
            self.file.raise_error()
            raise unreadable(why_not_video(self._source)) from None
        try:
            self.file.raise_error()
            self.stream = self._video_stream()
            self.check_size(self.stream.codec_context.width, self.stream.codec_context.height)
            self.presentation = Presentation.of(self.input, self.stream)
        except BaseException:
            self.close()
            raise

    def rewind(self) -> None:
        """Go to the very start, which a seek cannot promise."""
        self.close()
        self._open()

    def reopened(self) -> "Container":
        """Another view of the same file, from its start."""
        return Container(self._source, self.max_pixels)

    def _video_stream(self) -> VideoStream:
        streams = self.input.streams
        moving = [stream for stream in streams.video if not stream.disposition & _STILLS]
        video: VideoStream | None = max(moving, key=preference, default=None)
        if video is None and streams.audio:
            raise unreadable(f"the file holds {'audio and cover art' if streams.video else 'audio only'}, no video")
        if video is None:
            raise unreadable(why_not_video(self._source, "the file holds no video stream"))
        if video.codec_context is None:
            raise unreadable("FFmpeg has no decoder for the video's codec; convert it to H.264")
        for stream in streams:
            if stream.index != video.index:
                stream.discard = Discard.all
        return video

    def check_size(self, width: int, height: int) -> None:
        if width * height > self.max_pixels:
            message = f"a frame of {width}x{height} has more than {self.max_pixels} pixels (decode.max_pixels)"
            raise JobError(Code.VIDEO_TOO_LARGE, Stage.DECODE, message)

    def packets(self) -> Iterator[Packet]:
        """From where the container stands, to the end or to where the demuxer gives up."""
        errors = av.logging.get_last_error()[0]
        demuxed = cast("Generator[Packet]", self.input.demux(self.stream))
        try:
            for packet in demuxed:
                self.file.raise_error()
                count, last = av.logging.get_last_error()
                self.faults += count != errors and last is not None and last[1] == self.input.format.name
                if packet.has_sidedata("new_extradata"):
                    new = bytes(packet.get_sidedata("new_extradata"))
                    self.parameters_change |= new != self.parameters["extradata"]
                if packet.size:
                    yield packet
                errors = av.logging.get_last_error()[0]
        except av.FFmpegError:
            self.faults += 1
        except IndexError:
            pass  # PyAV trips at the end of a file in which a stream appeared late
        finally:
            demuxed.close()  # PyAV's generator leaks a packet if it is merely dropped before its end
        self.faults += self.file.tell() > self._source.size  # a wrong length has sent the demuxer past the end
        self.file.raise_error()

    def expect(self, start: int, stamp: int | None = None, number: int | None = None, spare: int = 0) -> None:
        """Tell the source that packets will be read up to a stamp or a number, and some more; or else to the end."""
        entries = self.stream.index_entries
        if stamp is None and number is None:
            self._source.expect(start, self._source.size)
        elif self.format == "mov" and len(entries):  # no other format lists where each packet lies
            last = entries.search_timestamp(stamp, any_frame=True) if number is None else number
            entry = entries[min(max(last, 0) + spare, len(entries) - 1)]
            self._source.expect(start, entry.pos + entry.size)

    def seek(self, stamp: int, position: int | None) -> None:
        """Go to about the keyframe that has this stamp and byte position. The caller checks where it landed."""
        try:
            if self.seeks_by_byte and position is not None:
                self.input.seek(position, unsupported_byte_offset=True)
            else:
                self.input.seek(stamp, stream=self.stream)
        except av.FFmpegError:
            pass
        self.file.raise_error()

    @property
    def longest_gap(self) -> float:
        """In ticks. A broadcast's clock may jump, and players close such a gap instead of waiting it out."""
        jumps = self.format in ("mpegts", "mpeg", "live_flv")
        return max(float(10 / self.tick), 10 * self.frame_ticks) if jumps else math.inf

    def is_cut_off(self) -> bool:
        """Whether the file promises video that it does not hold."""
        entries = self.stream.index_entries
        if self.format == "mov" and len(entries):
            last = entries[len(entries) - 1]
            return last.pos + last.size > self._source.size
        return promised_size(self._source) > self._source.size

    def why_no_frames(self) -> str:
        if self.is_cut_off():
            return cut_off(self._source.size)
        return f"no frame of the {self.codec} video can be decoded: it is empty, cut off, damaged or encrypted"

    def close(self) -> None:
        self.input.close()


def padded_pixels(max_pixels: int) -> int:
    """The limit to give FFmpeg, which counts a frame's padding too. It only stops the worst before we see it."""
    return min(max(2 * max_pixels, 1 << 20), 2**31 - 1)


def fraction(ratio: Fraction | None) -> Fraction | None:
    """PyAV 19 has a rational type of its own."""
    return Fraction(ratio.numerator, ratio.denominator) if ratio and ratio.denominator else None
