schema_version: 1

sampling:
  fps: 2
  min_frames: 4
  min_pair_tokens: 128
  max_pair_tokens: 512
  max_clip_tokens: 10240

# The first attempt at a task is greedy, so that labelling a clip again gives nearly the same answer, and a tag is the
# likeliest one. Qwen's own offline example for the default model is greedy too. Its model cards advise sampling with a
# presence penalty, against answers that repeat without end. The checks reject those, and later attempts sample so.
tasks:
  caption:
    prompt: >-
      Describe this video in one factual paragraph, in the order in which things happen.
      Name the subjects and the setting, and be specific about colour, shape, size and position.
      Say what moves, in which direction and how fast, and how the camera moves.
      Quote any text that can be read.
      State only what can be seen: do not guess at names, places, sounds, feelings or intentions.
      Write plain prose, with no heading, list or time stamps.
    generation:
      min_tokens: 16  # FP8 checkpoints sometimes stop at once

  tag:
    prompt: >-
      Choose the one category that fits this video best, and fill in its sub-tags from what can be seen.
      If "unsafe" applies, choose it over any other. Choose "general" only if no other applies.
    categories:
      human:
        means: people, seen in the third person
        sub_tags:
          actions: what they do, or "unknown"
          occupation: their occupation if it is plain to see, or "unknown"
          gender: their apparent gender, or "unknown"
          age: their apparent age group, or "unknown"
          context: the place or occasion, or "unknown"
      ego:
        means: a first-person view, from the eyes or body of the one who acts
        sub_tags:
          scenes: the kind of place
          environments: the surroundings and conditions
          interaction_behaviors: what the viewer does, and with what
      robot:
        means: a physical robot acting in the real world
        sub_tags:
          scenes: the kind of place
          actions: what the robot does
      physics:
        means: plainly shows a physical law or phenomenon
        sub_tags:
          physics_principles:
            means: the principles shown
            many: true
            choices:
              - Mechanical Motion
              - Fluid Properties
              - Energy Conversion
              - Optical Phenomena
              - Spatial Relationships
              - Material Deformation
              - Electromagnetic Effects
              - Thermodynamic Changes
              - Causal Linkage
              - Flexible Motion
              - Microscopic Motion
              - Macroscopic Motion
              - Cosmic Physics
      unsafe:
        means: violent, pornographic or politically sensitive
        overrides: true
        sub_tags:
          specific_type: which kind of unsafe content it is
      general:
        means: none of the above
        sub_tags:
          content_type:
            means: the kind of video
            choices: [game, animation, movie, short video, others]
          scene: what is shown
