import os
from pathlib import Path

import hypothesis
import pytest
import structlog

pytest_plugins = [f"tests.fixtures.{path.stem}" for path in sorted(Path(__file__).parent.glob("fixtures/[!_]*.py"))]

# No telemetry, no cloud credential look-ups, and no settings from the shell that runs the tests.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true", DO_NOT_TRACK="1", HF_HUB_DISABLE_TELEMETRY="1", VLLM_NO_USAGE_STATS="1"
)
for name in [name for name in os.environ if name.startswith("CLIPMILL_")]:
    del os.environ[name]

# Seeded, and untimed.
hypothesis.settings.register_profile(
    "clipmill", derandomize=True, deadline=None, suppress_health_check=[hypothesis.HealthCheck.too_slow]
)
hypothesis.settings.load_profile("clipmill")


SLOW_FIXTURES = {"broker", "browser", "cluster", "prompter", "remote_engine", "s3", "smolvlm", "tiny_qwen"}
# These import torch, run whole commands, or sit through timeouts.
SLOW_PATHS = (
    "tests/dataset/test_command.py",
    "tests/cli/",
    "tests/engines/test_transformers.py",
    "tests/helm/",
    "tests/pipeline/test_embed.py",
    "tests/pipeline/test_transcribe.py",
    "tests/pipeline/test_faults.py",
    "tests/quality/evaluation/test_probes.py",
    "tests/video/test_planner.py::test_sizes_are_within_a_patch_of_qwens_own",
    "tests/video/test_pool.py",
)


def pytest_itemcollected(item):
    if SLOW_FIXTURES.intersection(item.fixturenames) or item.nodeid.startswith(SLOW_PATHS):
        item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def _plain_logs():
    """structlog's own default prints every local variable of a traceback, which takes seconds."""
    steps = [structlog.contextvars.merge_contextvars, structlog.processors.format_exc_info]
    structlog.reset_defaults()
    structlog.configure(processors=[*steps, structlog.processors.KeyValueRenderer()])


def _fail_a_skip_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"a skip fails in CI: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_a_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_a_skip_in_ci((yield))
