"""The options that the commands of a campaign share."""

from typing import Annotated

import typer

SampleSize = Annotated[
    int | None, typer.Option("--sample", min=1, metavar="N", help="Take only N jobs, drawn at random by --seed.")
]
Seed = Annotated[int, typer.Option(help="The same seed draws the same sample, in every command.")]
LocalRecipe = Annotated[
    str | None,
    typer.Option("--recipe", metavar="RECIPE", help="A file or a built-in name, instead of the setting `recipe`."),
]
