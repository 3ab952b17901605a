# Two frames and a short caption, for a small model on a CPU.
sampling:
  min_frames: 2
  max_frames: 2
  max_pair_tokens: 256

tasks:
  caption:
    prompt: Describe what happens in this video, in two or three sentences.
    generation: {max_tokens: 128, repetition_penalty: 1.1}
    checks: {attempts: 1}
