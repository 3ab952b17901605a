"""Decoding on an NVIDIA GPU."""


class Nvdec:
    def __init__(self, seat: int) -> None:
        self._seat = seat
