"""What Qwen's own processor and one plain forward pass of transformers make of a request."""

from importlib.metadata import version


def video_placeholder():
    """The chat template's. Some versions of transformers wrongly keep its markers around those of the pairs."""
    release = tuple(map(int, version("transformers").split(".")[:2]))
    return "<|video_pad|>" if (5, 10) <= release < (5, 25) else "<|vision_start|><|video_pad|><|vision_end|>"


def qwen_inputs(folder, clip, text):
    from transformers import AutoProcessor

    processor = AutoProcessor.from_pretrained(folder)
    messages = [{"role": "user", "content": [{"type": "video"}, {"type": "text", "text": text}]}]
    prompt = processor.tokenizer.apply_chat_template(
        messages,
        chat_template=processor.chat_template,
        tokenize=False,
        add_generation_prompt=True,
        enable_thinking=False,
    )
    timing = {"fps": 100, "total_num_frames": 10**6, "frames_indices": [round(t * 100) for t in clip.seconds]}
    return processor(
        text=[prompt.replace("<|vision_start|><|video_pad|><|vision_end|>", video_placeholder())],
        videos=[clip.pixels],
        video_metadata=[timing],
        do_sample_frames=False,
        do_resize=False,
        return_tensors="pt",
    )


def next_token_logprobs(folder, inputs):
    import torch
    from transformers import AutoModelForImageTextToText

    with torch.inference_mode():
        return AutoModelForImageTextToText.from_pretrained(folder)(**inputs).logits[0, -1].log_softmax(-1)
