"""`clipmill cancel`: stop one submission."""

from typing import Annotated

import typer

from clipmill.campaign.status import Observer
from clipmill.cli import new_app, options
from clipmill.kafka.cancellations import cancel_submission
from clipmill.kafka.submissions import name_headers
from clipmill.progress import warn

app = new_app()


@app.command()
def main(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The submission's name, as `status` lists it.")],
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """The workers turn the submission's unfinished jobs into dead letters with the code `cancelled`. To undo that, run
    `dlq replay --submission NAME --code cancelled`. If `submit` is still running, stop it first.
    """
    settings = options.configure(config, overrides).kafka
    name_headers(name)
    # This comes first, since counting a large topic takes a while. A name that no job has cancels nothing.
    cancel_submission(settings, name)
    [submission] = Observer(settings).submissions(name)
    videos = f" and {submission.videos.cancelled:,} videos" if submission.videos else ""
    print(f"{name}: {submission.cancelled:,} jobs{videos} cancelled; {submission.done:,} were done")
    if submission.unsent:
        warn(f"{submission.unsent:,} more were not sent yet. If `submit` is still running, stop it and cancel again")
