"""The `triton` engine against a real Triton server, which serves the example repository with the tiny model."""

import json
import os
import shutil
import sys
import sysconfig
from pathlib import Path

import httpx
import pytest

from clipmill.clip import Request
from clipmill.engines import create_engine
from clipmill.errors import EngineUnavailable
from clipmill.settings.engine import EngineSettings
from devtools.places import CACHE, ROOT
from devtools.tiny_qwen import VLLM_CPU_ARGS
from tests.engines.contract import SHORT, Contract
from tests.support.servers import after_jpeg, free_port, running

INSTALL = CACHE / "triton"
SERVER = INSTALL / "pytriton" / "tritonserver"


def lay_out_backends(folder):
    stub = SERVER / "python_backend_stubs" / sysconfig.get_python_version() / "triton_python_backend_stub"
    shutil.copytree(SERVER / "backends", folder)
    shutil.copy(stub, folder / "python")
    (folder / "vllm").mkdir()
    shutil.copy(Path(__file__).with_name("backend.py"), folder / "vllm" / "model.py")


def lay_out_models(folder, model):
    shutil.copytree(ROOT / "examples" / "triton", folder)
    arguments = folder / "qwen3-vl" / "1" / "model.json"
    arguments.write_text(json.dumps(json.loads(arguments.read_text()) | VLLM_CPU_ARGS | {"model": str(model)}))


@pytest.fixture(scope="module")
def engine_settings(tiny_qwen, tmp_path_factory):
    if not SERVER.exists():
        pytest.skip("Triton is not installed: run `make test-triton`")
    folder, port = tmp_path_factory.mktemp("triton"), free_port()
    lay_out_backends(folder / "backends")
    lay_out_models(folder / "models", tiny_qwen)
    command = [
        *(SERVER / "bin" / "tritonserver", "--http-address=127.0.0.1", f"--http-port={port}"),
        *(f"--model-repository={folder / 'models'}", f"--backend-directory={folder / 'backends'}"),
        *("--allow-grpc=false", "--allow-metrics=false", "--model-control-mode=explicit", "--load-model=*"),
        f"--backend-config=python,shm-region-prefix-name=clipmill{port}",
    ]
    environment = {
        # The backend embeds Python, and takes its standard library from the one on PATH.
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": f"{sysconfig.get_config_var('LIBDIR')}:{INSTALL / 'nvidia_pytriton.libs'}",
        "OLDER_NUMPY": str(INSTALL),
        "INFERENCE_PYTHON": sys.executable,
        "INFERENCE": str(Path(__file__).with_name("inference.py")),
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    }
    address = f"http://127.0.0.1:{port}/v2/models/qwen3-vl"
    try:
        with running(command, f"{address}/ready", folder / "log", environment):
            yield EngineSettings(kind="triton", model=str(tiny_qwen), base_url=address)
    finally:
        for region in Path("/dev/shm").glob(f"clipmill{port}*"):
            region.unlink()


class TestTriton(Contract):
    family = "images"
    takes_logit_bias = False
    as_sent = staticmethod(after_jpeg)

    async def test_a_model_that_the_server_lacks_is_waited_for(self, engine_settings):
        engine = create_engine(engine_settings.model_copy(update={"base_url": f"{engine_settings.base_url}-next"}))
        with pytest.raises(EngineUnavailable, match="no such model"):
            await engine.start()
        await engine.close()

    async def test_an_unloaded_model_is_no_jobs_fault(self, engine, engine_settings):
        """The last of the class, since it uses the model up."""
        httpx.post(engine_settings.base_url.replace("/v2/", "/v2/repository/") + "/unload").raise_for_status()
        for call in (engine.check(), engine.generate(Request("Go", None, SHORT))):
            with pytest.raises(EngineUnavailable, match=r"not ready|has no available versions"):
                await call
