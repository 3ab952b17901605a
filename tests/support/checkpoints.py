"""Model folders that have the right files, and no model in them."""

import json

import numpy as np
from safetensors.numpy import save_file

SHARDS = [f"model-0000{number}-of-00003.safetensors" for number in (1, 2, 3)]
INDEX = "model.safetensors.index.json"


def write_checkpoint(folder, total_size=3 * 4096):
    folder.mkdir(parents=True)
    config = {"model_type": "qwen3_vl", "text_config": {"num_attention_heads": 64, "max_position_embeddings": 262144}}
    (folder / "config.json").write_text(json.dumps(config))
    for name in SHARDS:
        save_file({name: np.zeros(1024, np.float32)}, folder / name, metadata={"format": "pt"})
    index = {"metadata": {"total_size": total_size}, "weight_map": {name: name for name in SHARDS}}
    (folder / INDEX).write_text(json.dumps(index))
    return folder
