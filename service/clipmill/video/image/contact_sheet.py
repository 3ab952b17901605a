"""A clip's frames side by side in one picture, each over its number and time."""

import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps

SIDE = 320
_GAP = 6
_CAPTION = 24
_MOST_TILES = 240


class ContactSheet:
    """Of more than 240 frames it shows every second one, or every fourth, and so on."""

    def __init__(self) -> None:
        self._tiles: list[tuple[Image.Image, str]] = []
        self._seen = 0
        self.step = 1

    def add(self, rgb: NDArray[np.uint8], number: int, seconds: float, note: str = "") -> None:
        if self._seen % self.step == 0:
            tile = ImageOps.contain(Image.fromarray(rgb), (SIDE, SIDE))
            self._tiles.append((tile, f"#{number}   {seconds:.3f} s   {note}".rstrip()))
        self._seen += 1
        if len(self._tiles) > _MOST_TILES:
            self._tiles, self.step = self._tiles[::2], self.step * 2

    def image(self, columns: int | None = None) -> Image.Image:
        font = ImageFont.load_default(15)
        width = max(SIDE // 2, *(max(tile.width, int(font.getlength(text))) for tile, text in self._tiles)) + _GAP
        height = max(tile.height for tile, _ in self._tiles) + _CAPTION
        count = len(self._tiles)
        columns = min(count, columns or math.ceil(math.sqrt(1.5 * count * height / width)))
        size = (columns * width + _GAP, math.ceil(count / columns) * height + _GAP)
        sheet = Image.new("RGB", size, (48, 48, 48))
        pen = ImageDraw.Draw(sheet)
        for at, (tile, caption) in enumerate(self._tiles):
            left, top = _GAP + at % columns * width, _GAP + at // columns * height
            sheet.paste(tile, (left, top))
            pen.text((left + 2, top + tile.height + 2), caption, "white", font)
        return sheet
