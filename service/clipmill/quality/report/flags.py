"""What each flag means, in the words that the page shows."""

from clipmill.clip import Flag

MEANINGS: dict[str, str] = {
    Flag.RANGE_CLAMPED: "The range ran past the video's end, and was shortened.",
    Flag.DAMAGED_FRAMES: "The decoder found damage in the range.",
    Flag.BLACK_FRAMES: "The sampled frames are black.",
    Flag.FROZEN_FRAMES: "The sampled frames do not change.",
    Flag.REDUCED_RESOLUTION: "The model saw smaller frames than the recipe asks for.",
    Flag.REDUCED_FRAME_RATE: "The model saw fewer frames than the recipe asks for.",
    Flag.WINDOWED: "The clip was too long to be seen whole, and was labelled in parts.",
    Flag.RETRIED: "The first answer failed a check, and a retry passed.",
    Flag.SHORT_ANSWER: "The text is shorter than the recipe's checks.short_bytes.",
    Flag.REPETITIVE_ANSWER: "Over a quarter of the answer repeats its own earlier text.",
    Flag.WRONG_LANGUAGE: "The answer seems not to be in its task's language.",
    Flag.COPIED_PROMPT: "A sub-tag or an event's text merely repeats the prompt.",
    Flag.UNSUPPORTED_CLAIM: "A claim failed verification. It may since have been dropped or rewritten.",
    Flag.CONTEXT_CUT: "The model saw only a part of the metadata.",
    Flag.ABRIDGED: "The result was too large for its topic, so some details are left out.",
}
