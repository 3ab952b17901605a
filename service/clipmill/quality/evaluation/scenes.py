"""What the probes show. A question's clips differ only in what is asked about, so nothing else gives an answer away."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from clipmill.schema.timed import TimedText, timed_text

FPS = 8
SIDE = 384

_DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
_COLOURS = {"red": (220, 30, 30), "green": (30, 170, 50), "blue": (30, 60, 220), "yellow": (245, 220, 30)}
# No one frame tells these apart.
_ORDERS = (
    "red, green, blue, yellow",
    "red, green, yellow, blue",
    "green, red, blue, yellow",
    "green, red, yellow, blue",
)
# Uneven, so that to cut a clip into equal parts scores badly.
STEPS = tuple(
    [timed_text(*span, name) for span, name in zip(pairwise((0, *changes, 16)), names.split(), strict=True)]
    for changes, names in (
        ((2, 4), "red green blue"),
        ((12, 14), "yellow blue red"),
        ((2, 14), "green yellow red"),
        ((7, 9), "blue red yellow"),
    )
)
_WORDS = ("PLANT", "CLOUD", "RIVER", "HORSE")
_ANTICLOCKWISE = {"up": 0, "left": 90, "down": 180, "right": 270}


class Look(NamedTuple):
    """What changes from round to round, and has no bearing on any answer."""

    ink: str
    ground: str
    radius: int


LOOKS = (
    Look("black", "white", 40),
    Look("white", "midnightblue", 56),
    Look("darkred", "wheat", 30),
    Look("gold", "black", 48),
    Look("darkgreen", "lightgrey", 36),
)


class Scene(NamedTuple):
    frames: Iterable[Image.Image]
    rotation: int = 0
    """The degrees anticlockwise by which a player is told to turn the frames."""


class Probe(NamedTuple):
    prompt: str
    answers: dict[str, str]
    """What each means, as the model will read it."""
    scene: Callable[[str, Look], Scene]
    """A clip for which this answer is true."""


def _canvas(look: Look) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    image = Image.new("RGB", (SIDE, SIDE), look.ground)
    return image, ImageDraw.Draw(image)


def _disc(look: Look, x: float = SIDE / 2, y: float = SIDE / 2) -> Image.Image:
    image, draw = _canvas(look)
    draw.circle((x, y), look.radius, fill=look.ink)
    return image


def _moving(answer: str, look: Look) -> Scene:
    across, down = _DIRECTIONS[answer]
    count, reach = 3 * FPS, SIDE / 2 - look.radius - 8
    offsets = (reach * (2 * number / (count - 1) - 1) for number in range(count))
    return Scene(_disc(look, SIDE / 2 + across * offset, SIDE / 2 + down * offset) for offset in offsets)


def coloured(steps: Iterable[TimedText], look: Look) -> Scene:
    """A disc that has each step's colour for its seconds."""
    frames = []
    for step in steps:
        image, draw = _canvas(look._replace(ground="white"))
        draw.circle((SIDE / 2, SIDE / 2), 3 * look.radius, fill=_COLOURS[step["text"]])
        frames += [image] * round(FPS * (step["end_seconds"] - step["start_seconds"]))
    return Scene(frames)


def _colours(answer: str, look: Look) -> Scene:
    return coloured((timed_text(n / 2, (n + 1) / 2, name) for n, name in enumerate(answer.split(", "))), look)


def _appearing(answer: str, look: Look) -> Scene:
    """The disc always comes half-way, so its place among the frames says nothing. Only their times do."""
    half = int(answer.split()[0]) * FPS
    return Scene([_canvas(look)[0]] * half + [_disc(look)] * half)


def _arrow(answer: str, look: Look) -> Scene:
    """The stored arrow always points up, as a phone stores a picture the same way however it is held."""
    image, draw = _canvas(look)
    middle, shaft = SIDE // 2, look.radius // 2
    draw.polygon([(middle, 40), (middle + 100, 170), (middle - 100, 170)], fill=look.ink)
    draw.rectangle((middle - shaft, 170, middle + shaft, SIDE - 40), fill=look.ink)
    return Scene([image] * 2 * FPS, _ANTICLOCKWISE[answer])


def _word(answer: str, look: Look) -> Scene:
    image, draw = _canvas(look)
    draw.text((SIDE / 2, SIDE / 2), answer, fill=look.ink, font=ImageFont.load_default(look.radius), anchor="mm")
    return Scene([image] * 2 * FPS)


QUESTIONS = {
    "direction": Probe("Which way does the disc move?", {way: f"the disc moves {way}" for way in _DIRECTIONS}, _moving),
    "colour_order": Probe(
        "In which order do the colours appear?",
        {order: "first " + order.replace(", ", ", then ") for order in _ORDERS},
        _colours,
    ),
    "timing": Probe(
        "How many seconds after the start of the video does the disc appear?",
        {f"{second} seconds": f"the disc appears at about {second} seconds" for second in (2, 4, 8, 16)},
        _appearing,
    ),
    "orientation": Probe(
        "Which way does the arrow point?", {way: f"the arrow points {way}" for way in _DIRECTIONS}, _arrow
    ),
    "word": Probe("Which word is written in the video?", {word: f"the text reads {word}" for word in _WORDS}, _word),
}
