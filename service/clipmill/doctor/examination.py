"""Run all the checks at once, for `clipmill doctor` and for a worker that is about to load its model."""

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import structlog

from clipmill.doctor.broker import check_broker
from clipmill.doctor.finding import Finding, Level
from clipmill.doctor.model import check_engine, check_local_model
from clipmill.doctor.sources import check_root, check_store
from clipmill.errors import ClipmillError, ConfigError
from clipmill.pipeline.models import models_to_start
from clipmill.recipes import Recipe, load_recipe
from clipmill.redact import redact_text
from clipmill.settings import Settings
from clipmill.settings.engine import MAIN, about_model

_PATIENCE_SECONDS = 20

log = structlog.get_logger()


def examine(settings: Settings, recipe: Recipe | None = None, *, own_engine: bool = True) -> list[Finding]:
    """Blocks. Without `own_engine` the caller brings an engine, so the one in the settings is not looked at."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    broker = _Check("kafka", "the broker", partial(check_broker, settings.kafka))
    others = [
        _Check("sources", f"the store {name!r}", partial(check_store, name, store))
        for name, store in settings.sources.stores.items()
    ]
    for root in settings.sources.local_roots:
        others.append(_Check("sources", f"the local root {root}", partial(check_root, root)))
    unread = []
    if own_engine:
        try:
            recipe = recipe or load_recipe(settings.recipe)
            recipe.require_models(settings.engines)
        except ConfigError as error:
            unread.append(Finding(Level.ERROR, "recipe", str(error)))
        for name in models_to_start(settings, recipe):
            others.append(_Check("engine", "the engine", partial(check_engine, settings, recipe, name), name))
            local = partial(check_local_model, settings, recipe, name)
            others.append(_Check("model", "the model's disk or hub", local, name))
    # Kafka's calls have time limits of their own, and a worker must not go on without their verdict.
    return broker.findings(None) + [finding for check in others for finding in check.findings(deadline)] + unread


def check_before_loading(settings: Settings, recipe: Recipe | None = None, *, own_engine: bool = True) -> None:
    """Blocks. Raises ConfigError with every error, and logs what else is amiss."""
    findings = examine(settings, recipe, own_engine=own_engine)
    for finding in findings:
        if finding.level in (Level.WARNING, Level.DOWN):
            log.warning("a check found something amiss", check=finding.subject, finding=finding.text)
    if errors := [finding.text for finding in findings if finding.level is Level.ERROR]:
        raise ConfigError("\n".join(errors))


class _Check:
    """Runs from the moment that it is made, in a daemon thread, since a dead mount may never answer."""

    def __init__(self, subject: str, waits_for: str, run: Callable[[], Iterable[Finding]], model: str = MAIN) -> None:
        self._model = model
        self._subject = subject
        self._waits_for = waits_for
        self._found: list[Finding] = []
        self._thread = threading.Thread(target=self._collect, args=(run,), name="check", daemon=True)
        self._thread.start()

    def findings(self, deadline: float | None) -> list[Finding]:
        self._thread.join(None if deadline is None else max(0, deadline - time.monotonic()))
        found = [*self._found]
        if self._thread.is_alive():
            text = f"{self._waits_for} did not answer in {_PATIENCE_SECONDS:g} s; check it, and the network on the way"
            found.append(Finding(Level.DOWN, self._subject, text))
        return [replace(finding, text=redact_text(about_model(self._model, finding.text))) for finding in found]

    def _collect(self, run: Callable[[], Iterable[Finding]]) -> None:
        try:
            for finding in run():
                self._found.append(finding)
        except ClipmillError as error:
            self._found.append(Finding(Level.ERROR, self._subject, str(error)))
        except Exception as error:
            # A check that breaks is no reason to keep a worker from trying.
            log.debug("a check broke", check=self._subject, exc_info=True)
            text = f"the check of {self._waits_for} broke with {error!r}; log.level=debug shows where"
            self._found.append(Finding(Level.WARNING, self._subject, text))
