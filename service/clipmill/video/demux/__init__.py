"""A container and its packets: opening, indexing and diagnosing, without decoding."""
