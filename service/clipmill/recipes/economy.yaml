# The same tasks on about a quarter of the video tokens.
schema_version: 1
extends: default

sampling:
  fps: 1
  min_fps: 0.5
  min_pair_tokens: 64
  max_pair_tokens: 256
