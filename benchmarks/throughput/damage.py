"""What NVDEC makes of damaged videos, on a machine with a GPU: `python -m benchmarks.throughput.damage`.

Each damaged file is decoded after each of two other videos. If its pixels then differ, some are the other video's.
A decoder that is shared between videos does that, so clipmill shares none. Run this on an idle GPU.
"""

import random
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import av
import numpy as np

from benchmarks.throughput.footage import encode
from clipmill.clip import Flag, FramePlan, Span
from clipmill.errors import JobError
from clipmill.storage.local import LocalFile
from clipmill.video.decode.nvdec import Nvdec
from clipmill.video.video import Video

KINDS = {
    "H.264": ("h264", {"g": "30"}),
    "H.264, 4 slices": ("h264", {"g": "30", "slices": "4"}),
    "HEVC": ("hevc", {"g": "30"}),
    "VP9": ("vp9", {"g": "30"}),
}
_FRAMES = 60
_FILES = 36


def decoded(path, nvdec):
    """None if the file is refused."""
    try:
        with closing(Video(LocalFile(path), 1 << 24, nvdec)) as video:
            return video.sample(Span(), lambda span: FramePlan(6, span.width, span.height))
    except JobError:
        return None


def damaged_copies(path):
    """Noise, zeros or one wrong bit, in the first keyframe, the second, or another frame."""
    with av.open(path) as video:
        places = [(packet.pos, packet.size) for packet in video.demux(video=0) if packet.size]
        video.seek(0)
        keys = [at for at, packet in enumerate(video.demux(video=0)) if packet.is_keyframe]
    chance = random.Random(0)
    for number in range(_FILES):
        start, size = places[(keys[0], keys[-1], 1, chance.randrange(2, 25))[number % 4]]
        data, at = bytearray(path.read_bytes()), start + int(size * chance.uniform(0.05, 0.8))
        length = min(chance.choice([64, 1024, size]), start + size - at)
        junk = (chance.randbytes(length), bytes(length), bytes([data[at] ^ 16]))[number % 3]
        data[at : at + len(junk)] = junk
        copy = path.with_stem(f"damaged-{number}")
        copy.write_bytes(data)
        yield copy


def examine(folder, codec, options, nvdec):
    paths = [folder / f"{seed}.mp4" for seed in range(3)]
    for seed, path in enumerate(paths):
        encode(path, codec, _FRAMES, 640, 360, 10 * seed, **options)
    found = Counter()
    for path in damaged_copies(paths[0]):
        on_cpu, on_gpu = decoded(path, None), []
        for other in paths[1:]:
            assert "nvdec" in decoded(other, nvdec).timings, "NVDEC is not in use"
            on_gpu.append(decoded(path, nvdec))
        found["files"] += 1
        found["cpu"] += on_cpu is None or Flag.DAMAGED_FRAMES in on_cpu.flags
        found["nvdec"] += on_gpu[0] is None or Flag.DAMAGED_FRAMES in on_gpu[0].flags
        found["foreign"] += all(on_gpu) and not np.array_equal(on_gpu[0].pixels, on_gpu[1].pixels)
    return found


def crops_rightly(folder, codec, nvdec):
    """Both heights are coded as 544 rows. A process that has decoded nothing else gives the reference."""
    same = []
    for height in (530, 532, 530):
        encode(path := folder / f"{height}.mp4", codec, 12, 1280, height)
        on_gpu = decoded(path, nvdec)
        same.append("nvdec" in on_gpu.timings and np.array_equal(on_gpu.pixels, decoded(path, Nvdec(0)).pixels))
    return all(same)


def main():
    print(
        "| Codec | Damaged files | Flagged on the CPU | With NVDEC | With another video's pixels | 532 rows after 530 |"
    )
    print("| --- " * 6 + "|")
    for name, (codec, options) in KINDS.items():
        with tempfile.TemporaryDirectory() as folder:
            nvdec = Nvdec(0)
            found = examine(Path(folder), codec, options, nvdec)
            crop = "right" if crops_rightly(Path(folder), codec, nvdec) else "wrong"
        print(
            f"| {name} | {found['files']} | {found['cpu']} | {found['nvdec']} | {found['foreign']} | {crop} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
