"""Check a model's files without reading its weights. Each fault here would otherwise show late in the load."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import constants as hub

from clipmill.doctor.finding import Finding, Level, amount
from clipmill.engines.describe import model_files
from clipmill.engines.files import ModelFiles
from clipmill.errors import ConfigError
from clipmill.settings.engine import EngineSettings

_INDEX = "model.safetensors.index.json"
_SHARD = re.compile(r"(.+)-\d{5}-of-(\d{5})\.safetensors")
_LFS_POINTER = b"version https://git-lfs"
_LARGEST_HEADER = 100_000_000  # The safetensors format's own limit.
_NAMED = 3
_HUB_SECONDS = 8


def model_folder(files: ModelFiles) -> Path:
    """The folder that was named, or the one in the hub's cache. Raises ConfigError."""
    folder = files.folder(answer_seconds=_HUB_SECONDS)
    for path in (folder / "config.json", folder / "tokenizer.json"):
        if path.is_file() and (fault := _fault(path)):
            raise ConfigError(f"{path} {fault}")
    return folder


def reads_weights(engine: EngineSettings) -> bool:
    """Whether the engine loads the weight files that lie beside the model's small files."""
    load_format = engine.args.get("load_format", engine.args.get("load-format", "auto"))
    elsewhere = engine.args.get("download_dir") or engine.args.get("download-dir")
    return engine.kind in ("vllm", "transformers") and load_format in ("auto", "safetensors") and not elsewhere


def require_whole_weights(engine: EngineSettings) -> None:
    """Raises ConfigError. It asks no hub, and leaves a model without even a config.json to the engine."""
    files = model_files(engine, download=False)
    if reads_weights(engine) and files.find("config.json"):
        findings = check_weights(files, model_folder(files))
        if errors := [finding.text for finding in findings if finding.level is Level.ERROR]:
            raise ConfigError("\n".join(errors))


def weight_bytes(files: ModelFiles, folder: Path) -> int:
    """The size of the weights, downloaded or not; 0 if that cannot be told."""
    shards = _shards(files, folder)
    if all(shard.is_file() for shard in shards):
        return sum(shard.stat().st_size for shard in shards)
    return int(files.config(_INDEX).get("metadata", {}).get("total_size", 0))


def check_weights(files: ModelFiles, folder: Path) -> Iterator[Finding]:
    shards = _shards(files, folder)
    present = [shard for shard in shards if shard.is_file()]
    missing = [shard for shard in shards if shard not in present]
    faults: dict[str, list[Path]] = {}
    for shard in present:
        if fault := _fault(shard):
            faults.setdefault(fault, []).append(shard)
    may_download = not Path(files.model).is_dir() and not hub.HF_HUB_OFFLINE
    if missing and not may_download:
        faults["is missing; download it, or finish the copy"] = missing
    for fault, paths in faults.items():
        yield Finding(Level.ERROR, "weights", f"in {folder}, {_some(paths)} {fault}")
    if may_download and (missing or not shards):
        yield _room_to_download(weight_bytes(files, folder), folder)
    elif not shards:
        text = f"{folder} holds no *.safetensors or *.bin file; download the weights, as with `hf download`"
        yield Finding(Level.ERROR, "weights", f"the model is not downloaded whole: {text}")
    elif not faults:
        yield Finding(Level.OK, "weights", f"{amount(weight_bytes(files, folder))}, whole, in {folder}")


def _shards(files: ModelFiles, folder: Path) -> list[Path]:
    """The weight files that there should be."""
    names = set(files.config(_INDEX).get("weight_map", {}).values())
    if not names:
        # A Mac leaves a `._` file beside each file that it copies.
        found = [*folder.glob("[!.]*.safetensors")] or [*folder.glob("pytorch_model*.bin")]
        names = {path.name for path in found}
        for match in filter(None, map(_SHARD.fullmatch, [*names])):
            names |= {f"{match[1]}-{number:05}-of-{match[2]}.safetensors" for number in range(1, int(match[2]) + 1)}
    return [folder / name for name in sorted(names)]


def _fault(path: Path) -> str | None:
    """Completes a sentence that starts with the file's name."""
    try:
        with path.open("rb") as file:
            start = file.read(len(_LFS_POINTER))
            if start == _LFS_POINTER:
                return "is a Git LFS pointer, not the file itself; run `git lfs pull`"
            if path.suffix != ".safetensors":
                return None
            header_size, size = int.from_bytes(start[:8], "little"), path.stat().st_size
            if header_size > _LARGEST_HEADER:
                return "is some other file under a weight file's name; download it again"
            file.seek(8)
            if size < 8 + header_size or size < 8 + header_size + _data_size(file.read(header_size)):
                return "is cut off; download it again"
    except OSError as error:
        return f"cannot be read by user {os.getuid()} ({error.strerror}); check its permissions and its disk"
    except (AttributeError, LookupError, TypeError, ValueError):
        return "has a damaged header; download it again"
    return None


def _data_size(header: bytes) -> int:
    tensors = [tensor for name, tensor in json.loads(header).items() if name != "__metadata__"]
    return max((int(tensor["data_offsets"][1]) for tensor in tensors), default=0)


def _room_to_download(total: int, snapshot: Path) -> Finding:
    # Half-finished downloads lie among the blobs too.
    needed = total - sum(blob.stat().st_size for blob in snapshot.parent.parent.glob("blobs/*"))
    if (free := shutil.disk_usage(snapshot).free) < needed:
        text = f"{amount(needed)} must be downloaded, and {hub.HF_HUB_CACHE} has {amount(free)} free"
        return Finding(Level.ERROR, "weights", f"{text}; give HF_HOME a larger volume")
    what = amount(needed) if needed > 0 else "the weights"
    return Finding(Level.OK, "weights", f"the first start downloads {what} into {hub.HF_HUB_CACHE}")


def _some(paths: list[Path]) -> str:
    names = ", ".join(path.name for path in paths[:_NAMED])
    more = f" and {len(paths) - _NAMED} more" if len(paths) > _NAMED else ""
    return names if len(paths) == 1 else f"each of {names}{more}"
