"""Show a command's flags under headings."""

from collections import defaultdict
from typing import Any

from typer.core import TyperCommand

# A command gets a heading if it has three of its flags. Flags without one come first.
_HEADINGS = {
    "The clips' shape": "size multiple-of frames fps crop-borders crf preset sound",
    "Copies, and the validation split": "drop-duplicates validation split-by",
    "Changing a set": "update dry-run force",
    "Repeating a submission": "again only-new skip-invalid",
    "A part of the video": "start-frame end-frame start-seconds end-seconds",
    "Choosing dead letters": "code job-id submission since until",
    "Choosing among labelled clips": "where limit per seed like distinct embedding skipped partial",
    "Short forms of --where": "category without-category flag without-flag "
    "min-confidence max-confidence min-support max-support",
    "Reading the manifest": "column encoding base url-template",
    "Every command": "config set help",
}


class GroupedCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        shown = [(each, record) for each in self.get_params(ctx) if (record := each.get_help_record(ctx))]
        flags = {each.opts[0].removeprefix("--") for each, _ in shown if each.param_type_name == "option"}
        headings = {
            f"--{flag}": heading
            for heading, listed in _HEADINGS.items()
            if len(own := flags & {*listed.split()}) >= 3
            for flag in own
        }
        sections = defaultdict[str, list[tuple[str, str]]](list)
        for each, record in shown:
            default = "Arguments" if each.param_type_name == "argument" else "Options"
            sections[headings.get(each.opts[0], default)].append(record)
        for heading in filter(sections.__contains__, ["Arguments", "Options", *_HEADINGS]):
            with formatter.section(heading):
                formatter.write_dl(sections[heading])
