"""clipmill captions and tags video clips. The public Python API is what `__all__` names."""

from typing import TYPE_CHECKING

from clipmill.errors import ClipmillError
from clipmill.labels import labels
from clipmill.schema.failure import Failure
from clipmill.schema.job import Job
from clipmill.schema.result import Result

__all__ = ["Client", "ClipmillError", "Failure", "Job", "Result", "label", "labels"]

if TYPE_CHECKING:
    from clipmill.campaign.label_call import label
    from clipmill.client import Client
else:

    def __getattr__(name):
        # Every decoder process imports this package, and none of them needs Kafka.
        if name == "label":
            from clipmill.campaign.label_call import label

            return label
        if name != "Client":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from clipmill.client import Client

        return Client
