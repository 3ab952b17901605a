# Four frames and a short caption, for a small model on a CPU. It gets no tags, since it copies their prompt.
extends: default

sampling:
  fps: 1
  max_frames: 4
  max_pair_tokens: 256

tasks:
  caption:
    prompt: Describe what happens in this video, in one sentence.
    generation: {max_tokens: 128, repetition_penalty: 1.1}
  tag: null
