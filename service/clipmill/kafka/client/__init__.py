"""The adapter over kafka-python, with all its workarounds."""
