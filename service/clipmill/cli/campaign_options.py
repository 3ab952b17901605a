"""The options that the commands of a campaign share."""

from typing import Annotated

import typer

SampleSize = Annotated[
    int | None, typer.Option("--sample", min=1, metavar="N", help="Take only N jobs, drawn at random.")
]
Seed = Annotated[
    int, typer.Option(metavar="N", help="The seed of a draw. One seed draws the same jobs in every command.")
]
LocalRecipe = Annotated[
    str | None,
    typer.Option(
        "--recipe", metavar="RECIPE", help="A recipe file or a built-in name. The default is the setting `recipe`."
    ),
]
