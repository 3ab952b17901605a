"""Give several commands the same options, which reach each command as one value."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

Command = Callable[..., None]


def option_group(name: str) -> Callable[[Callable[..., object]], Callable[[Command], Command]]:
    """Turns a function of options into a decorator, which goes below `@app.command()`.

    The command takes those options in the place of its parameter `name`, and gets the function's result there.
    """

    def group(build: Callable[..., object]) -> Callable[[Command], Command]:
        options = inspect.signature(build).parameters

        def decorate(command: Command) -> Command:
            @functools.wraps(command)
            def run(**given: Any) -> None:
                value = build(**{option: given.pop(option) for option in options})
                command(**given, **{name: value})

            parameters = [
                parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
                for own in inspect.signature(command).parameters.values()
                for parameter in (options.values() if own.name == name else [own])
            ]
            run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
            return run

        return decorate

    return group
