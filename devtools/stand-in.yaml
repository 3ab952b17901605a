# Four frames and short prompts, for a small model on a CPU.
extends: default

sampling:
  max_frames: 4
  max_pair_tokens: 256

tasks:
  caption:
    prompt: Describe what happens in this video, in two or three sentences.
    generation: {max_tokens: 256, repetition_penalty: 1.1}
  tag:
    generation: {max_tokens: 256, repetition_penalty: 1.1}
