schema_version: 1

tasks:
  embedding:
    model: embedding
    embed:
      pairs:
        overlay:
          like: a video frame with a watermark, a logo or subtitles over it
          unlike: a clean video frame without any text
