"""Words, times and silence: `transcribe` against the same Whisper, run directly on the same sound.

    python -m benchmarks.speech openai/whisper-base [GRID_CLIP...]

A clip of the GRID corpus is named by the initials of its sentence. The long video and the clips without speech are
generated, with FFmpeg's flite for the voices.
"""

import re
import sys
import tempfile
from pathlib import Path

import numpy as np
from transformers import pipeline

import clipmill
from tests.support.speech import RATE, generated, spoken, write_speech

SUBJECTS = ["The robot", "A tall woman", "My neighbour", "The little boy", "Our teacher", "An old farmer", "The driver"]
DEEDS = [
    "opens the door and walks into the kitchen",
    "pours the water into a glass",
    "waits for the train",
    "carries a heavy box up the stairs",
    "reads the letter again",
]
PAUSES = [0.5, 3, 0.7, 0.4, 8, 0.6, 1.5, 0.5, 0.8, 14]
VOICES = ["slt", "rms", "awb"]
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
GRID = [
    {word[0]: word for word in part.split()}
    for part in ("bin lay place set", "blue green red white", "at by in with", "again now please soon")
]
_NOTE = "pow(2,mod(floor({0}*t)*{1},12)/12)"
WITHOUT_SPEECH = [
    "anullsrc",
    *(f"anoisesrc=c={colour}:a={level}:seed=1" for colour in ("white", "pink", "brown") for level in (0.02, 0.5)),
    "anoisesrc=c=pink:seed=2,tremolo=f=4:d=0.9",
    "anoisesrc=c=brown:seed=3,bandpass=f=500,tremolo=f=0.3:d=0.8,volume=8",
    "sine=f=50",
    "sine=f=440:b=4",
    "aevalsrc='0.4*sin(2*PI*(700*t+60*sin(2*PI*t)))'",
    "aevalsrc='(random(0)-0.5)*exp(-25*mod(t,0.4))+sin(2*PI*60*t)*exp(-9*mod(t,0.8))/2'",
    *(
        f"aevalsrc='({'+'.join(f'sin(2*PI*{base * k}*{_NOTE.format(pace, step)}*t)/{k}' for k in overtones)})"
        f"*0.2*exp(-{decay}*mod(t,1/{pace}))'"
        for base, pace, step, decay, overtones in [
            (220, 4, 5, 6, [1]),
            (110, 2, 7, 3, [1, 2, 3, 4, 5]),
            (262, 1, 5, 0, [1, 1.26, 1.5]),
            (147, 3, 4, 1, [1, 3, 5, 7]),
            (440, 8, 7, 9, [1, 2, 3]),
            (196, 0.5, 2, 0.5, [1, 1.5, 2, 3, 4, 6]),
        ]
    ),
]


def words(text):
    text = re.sub(r"\d", lambda digit: f" {DIGITS[int(digit[0])]} ", text.lower().replace("neighbor", "neighbour"))
    return re.findall("[a-z]+", text)


def errors(truth, heard):
    """The edit distance."""
    row = list(range(len(heard) + 1))
    for count, word in enumerate(truth, 1):
        previous, row = row, [count]
        for at, other in enumerate(heard):
            row.append(min(previous[at] + (word != other), previous[at + 1] + 1, row[-1] + 1))
    return row[-1]


def grid_sentence(path):
    command, colour, preposition, letter, digit, adverb = Path(path).stem
    parts = [GRID[0][command], GRID[1][colour], GRID[2][preposition], letter, digit.replace("z", "0"), GRID[3][adverb]]
    return " ".join(parts)


def long_video(path):
    """Thirty-five sentences over quiet noise. Returns them by their starts."""
    said, pieces, at = {}, {}, 2.0
    for number in range(35):
        said[at] = f"{SUBJECTS[number % len(SUBJECTS)]} {DEEDS[number % len(DEEDS)]}."
        pieces[at] = spoken(said[at], VOICES[number // 4 % len(VOICES)])
        at += len(pieces[at]) / RATE + PAUSES[number % len(PAUSES)]
    write_speech(path, at + 1, pieces | {0: generated(f"anoisesrc=c=pink:a=0.02:d={at}:seed=1")})
    return said, at


def main(folder, model, *grid):
    direct = pipeline("automatic-speech-recognition", model, device="cpu")
    (recipe := folder / "speech.yaml").write_text("tasks: {speech: {transcribe: {}, model: speech}}")
    said, seconds = long_video(long := str(folder / "long.mp4"))
    quiet = [str(write_speech(folder / "mute.mp4", 8, None))] + [
        str(write_speech(folder / f"{at}.mp4", 8, {0: generated(f"{source},atrim=end=8")}))
        for at, source in enumerate(WITHOUT_SPEECH)
    ]
    settings = {"models": {"speech": {"kind": "transformers", "model": model}}}
    speech = {each.url: each.speech for each in clipmill.label([long, *grid, *quiet], recipe=recipe, settings=settings)}
    print(*(f"{Path(url).stem}: {each}" for url in speech for each in speech[url]), sep="\n", file=sys.stderr)

    sets = {
        f"Synthesised, {seconds:.0f} s": {long: " ".join(said.values())},
        "GRID": {c: grid_sentence(c) for c in grid},
    }
    for name, truths in sets.items():
        count = ours = theirs = 0
        for url, truth in truths.items():
            count += len(words(truth))
            ours += errors(words(truth), words(" ".join(each["text"] for each in speech[url])))
            heard = direct(generated(f"amovie={url}").copy(), return_timestamps=True, num_beams=1)
            theirs += errors(words(truth), words(heard["text"]))
        print(f"{name}: {count} words; wrong: {ours} by clipmill, {theirs} by Whisper directly")
    offs = np.abs(np.subtract.outer([*said], [each["start_seconds"] for each in speech[long]]))
    print(f"{len(speech[long])} sentences for {len(said)}, whose starts are off by at most {offs.min(0).max():.2f} s")
    print(f"{(offs.min(1) <= 0.5).sum()} of {len(said)} true starts have one within 0.5 s")
    print(f"Invented on {len(quiet)} clips without speech: {[speech[url] for url in quiet if speech[url]]}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *sys.argv[1:])
