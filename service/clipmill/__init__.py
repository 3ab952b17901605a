"""clipmill captions and tags video clips. The public Python API is what `__all__` names."""

from clipmill.messages import Job, Result

__all__ = ["Job", "Result"]
