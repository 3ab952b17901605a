"""What a pipeline says while it starts."""

from structlog.testing import capture_logs

from clipmill.pipeline.models import Models
from clipmill.recipes import load_recipe
from clipmill.settings import Settings
from clipmill.settings.engine import MAIN
from tests.support.scripted import ScriptedEngine


async def test_the_log_names_the_model_that_is_being_loaded():
    settings = Settings()
    models = Models(settings, load_recipe("default"), {MAIN: ScriptedEngine()}, witness=None)
    with capture_logs() as logs:
        await models.start()
        await models.close()
    assert [log["model"] for log in logs if log["event"].startswith("loading the model")] == [settings.engine.model]
