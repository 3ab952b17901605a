# Writes nothing: checks each sentence of the caption in the job's answers or metadata against the video.
schema_version: 1

tasks:
  caption:
    given: caption
    verify: {}
    generation:
      max_tokens: 4096
