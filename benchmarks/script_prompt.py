"""What a typical batch script shows Qwen3-VL: `python -m benchmarks.script_prompt MODEL_FOLDER`.

Blank clips, at one frame a second, go through the script's preprocessing. No weights are loaded, so the folder may come
from `python -m devtools.tiny_qwen DIR`. Prints each clip's size, its tokens, and its first and last timestamps.
"""

import re
import sys

from PIL import Image
from qwen_vl_utils import process_vision_info
from transformers import AutoProcessor

processor = AutoProcessor.from_pretrained(sys.argv[1])


def show(seconds, size, **options):
    frames = [Image.new("RGB", size)] * seconds  # one a second
    video = {"type": "video", "video": frames, "min_pixels": 64 * 32**2, "max_pixels": 256 * 32**2, **options}
    messages = [{"content": [video]}]
    _, [(pixels, metadata)] = process_vision_info(messages, return_video_metadata=True, image_patch_size=16)
    inputs = processor(
        text="<|vision_start|><|video_pad|><|vision_end|>",
        videos=[pixels],
        video_metadata=[metadata],
        do_sample_frames=False,
        do_resize=False,
    )
    text = processor.decode(inputs["input_ids"][0])
    stamps = re.findall(r"<([\d.]+) seconds>", text)
    print(
        f"{seconds} s {size} {options}: {pixels.shape[3]}x{pixels.shape[2]},",
        f"{text.count('<|video_pad|>')} pixel tokens, stamped {stamps[0]} to {stamps[-1]}",
    )


show(10, (1280, 720))  # stamped as if it ran at double speed
show(10, (1280, 720), sample_fps=1)  # the true times
show(10, (1280, 720), sample_fps=1, raw_fps=30)  # squeezed into a fraction of a second
show(10, (854, 480))  # stretched
show(30, (1280, 720))  # leaves little of a context of 4,096 tokens for the answer
show(40, (1280, 720))  # does not fit that context
