"""Packets to frames: by seeking or from the start, on the CPU or on NVDEC."""
