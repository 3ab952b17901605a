schema_version: 1
extends: default
context: [title, task]
max_context_tokens: 500
tasks:
  caption:
    verify: {threshold: 0.4, unsupported: drop, claims: facts}
  old_caption: {given: caption, verify: {}}
  critique:
    reads: [caption]
    video: true
    prompt: What does the caption miss?
