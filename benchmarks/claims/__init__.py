"""How well a model tells true claims from false ones."""
