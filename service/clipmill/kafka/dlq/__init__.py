"""Dead letters: their format, triage and replay."""
