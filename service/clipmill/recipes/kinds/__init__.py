"""The kinds of task, each one class in one file. `kind.py` says what a kind must do."""
