"""Load a set of `pack --format folder` with the dataset classes of musubi-tuner and DiffSynth-Studio.

    pip install einops imageio imageio-ffmpeg opencv-python-headless pandas safetensors torchvision
    python -m devtools.trainers SET MUSUBI_TUNER_CLONE DIFFSYNTH_STUDIO_CLONE

It fails unless each of them gives every clip of `SET/train` with the text and length that the index has.
musubi-tuner scales videos to sizes of its own, so sizes are not compared.
"""

import argparse
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import pyarrow.parquet as pq

Clip = tuple[str, int]  # its text and length


def by_musubi_tuner(clone: Path, folder: Path, longest: int) -> Iterator[Clip]:
    sys.path.insert(0, str(clone / "src"))
    dataset = import_module("musubi_tuner.dataset.image_video_dataset").VideoDataset(
        resolution=(448, 256), caption_extension=".txt", batch_size=1, num_repeats=1, enable_bucket=True,
        bucket_no_upscale=False, frame_extraction="full", max_frames=longest, video_directory=str(folder),
        architecture="wan",
    )  # fmt: skip
    for _, batch in dataset.retrieve_latent_cache_batches(1):
        yield from ((item.caption, len(item.content)) for item in batch)


def by_diffsynth_studio(clone: Path, folder: Path, longest: int) -> Iterator[Clip]:
    sys.path.insert(0, str(clone / "diffsynth" / "core"))  # the whole package would need the models' libraries
    kind = import_module("data").UnifiedDataset
    operator = kind.default_video_operator(str(folder), num_frames=longest)
    dataset = kind(str(folder), str(folder / "metadata.jsonl"), data_file_keys=["video"], main_data_operator=operator)
    for item in map(dataset.__getitem__, range(len(dataset))):
        yield item["prompt"].strip(), len(item["video"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("set", "musubi_tuner", "diffsynth_studio"):
        parser.add_argument(name, type=Path)
    given = parser.parse_args()
    rows = pq.read_table(given.set / "index.parquet", filters=[("split", "=", "train")]).to_pylist()
    packed = sorted((row["text"].strip(), row["frames"]) for row in rows)
    longest = max(row["frames"] for row in rows)
    loaders = {
        "musubi-tuner": by_musubi_tuner(given.musubi_tuner, given.set / "train", longest),
        "DiffSynth-Studio": by_diffsynth_studio(given.diffsynth_studio, given.set / "train", longest),
    }
    for name, clips in loaders.items():
        if (loaded := sorted(clips)) != packed:
            sys.exit(f"{name} gives {len(loaded)} of {len(packed)} clips; these differ: {set(loaded) ^ set(packed)}")
        print(f"{name} gives all {len(loaded)} clips as packed, of {sorted({clip[1] for clip in loaded})} frames")


if __name__ == "__main__":
    main()
