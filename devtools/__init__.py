"""Tools for working on clipmill: a local broker, a tiny model, the demo. Not part of the package."""
