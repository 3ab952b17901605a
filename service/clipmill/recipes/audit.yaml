# Writes nothing: checks each sentence of the job's `metadata.caption` against the video.
schema_version: 1

tasks:
  caption:
    given: caption
    verify: {}
    generation:
      max_tokens: 4096
