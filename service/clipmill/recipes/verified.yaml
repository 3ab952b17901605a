# The default tasks, with each sentence of the caption checked against the video.
schema_version: 1
extends: default

tasks:
  caption:
    verify: {}
