"""Timed texts, written as tuples."""


def timed(*events):
    return [{"start_seconds": start, "end_seconds": end, "text": text} for start, end, text in events]


def spans(answer):
    return [(each["start_seconds"], each["end_seconds"], each["text"]) for each in answer]
