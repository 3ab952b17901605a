"""Give several commands the same options, which reach each command as one value."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

Command = Callable[..., None]


def option_group(name: str) -> Callable[[Callable[..., object]], Callable[[Command], Command]]:
    """Turns a function of options into a decorator, which goes below `@app.command()`.

    The command takes those options in the place of its parameter `name`, and gets the function's result there.
    An option that the command has itself stays its own, and the function gets its default.
    """

    def group(build: Callable[..., object]) -> Callable[[Command], Command]:
        def decorate(command: Command) -> Command:
            declared = inspect.signature(command).parameters
            options = {key: each for key, each in inspect.signature(build).parameters.items() if key not in declared}

            @functools.wraps(command)
            def run(**given: Any) -> None:
                value = build(**{option: given.pop(option) for option in options})
                command(**given, **{name: value})

            parameters = [
                parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
                for own in declared.values()
                for parameter in (options.values() if own.name == name else [own])
            ]
            run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
            return run

        return decorate

    return group
