"""Measure labels: against references, against another run, and on probes whose truth is known."""
