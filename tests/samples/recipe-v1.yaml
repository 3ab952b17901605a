schema_version: 1
name: every-key
sampling:
  fps: 2
  min_frames: 4
  max_frames: 64
  min_pair_tokens: 64
  max_pair_tokens: 256
  max_clip_tokens: 4096
  min_fps: 0.5
  window_seconds: 30
  max_windows: 100
tasks:
  caption:
    prompt: Describe the video.
    summary_prompt: Merge these.
    generation: {max_tokens: 512, min_tokens: 8, temperature: 0.1, top_p: 0.9, top_k: 5, presence_penalty: 0.5,
                 repetition_penalty: 1.1, seed: 3, logit_bias: {17: -5}}
    checks: {attempts: 2, short_bytes: 20, refusals: ["No comment"]}
  中文:
    reads: [caption]
    prompt: Translate the caption.
    language: Chinese
  sport:
    prompt: Which sport is this?
    categories:
      ball:
        means: a ball game
        sub_tags:
          game: its name
          players: {means: how many play, choices: [one, two, teams]}
          gear: {means: what is used, many: true}
      injury: {means: someone is hurt, overrides: true}
      none: no sport
  count:
    prompt: Count the people.
    schema:
      type: object
      properties:
        people: {type: integer, minimum: 0}
        note: {type: string, maxLength: 20}
      required: [people]
