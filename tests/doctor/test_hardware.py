"""GPUs are held against the model. The driver's library is stood in for, since the tests have no GPU."""

import sys

import pytest

from clipmill.doctor import Level, hardware, machine
from clipmill.doctor.finding import GIB
from clipmill.doctor.hardware import check_hardware
from clipmill.engines.vllm.memory import Demand
from clipmill.errors import ConfigError
from clipmill.settings.engine import EngineSettings
from tests.support.nvml import H100, T4, V100, nvml


@pytest.fixture
def amiss(monkeypatch):
    """What is not well on a machine with these cards, as `level: text`."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def examine(cards, weights=221, size=4, cuda=13, driver=13000, free=0.99, shared=16 * GIB, cores=32, **args):
        monkeypatch.setitem(sys.modules, "pynvml", nvml(cards, driver, free))
        monkeypatch.setattr(machine, "cuda_of_build", lambda: cuda)
        monkeypatch.setattr(machine, "free_shared_memory", lambda: shared)
        monkeypatch.setattr(hardware, "granted_cores", lambda: cores)
        settings = EngineSettings(tensor_parallel_size=size, args=args)
        findings = check_hardware(Demand.of(settings, {"text_config": {"num_attention_heads": 64}}, weights * GIB))
        return "\n".join(f"{found.level}: {found.text}" for found in findings if found.level is not Level.OK)

    return examine


@pytest.mark.parametrize(
    ("cards", "changes"),
    [
        ([H100] * 4, {}),
        ([H100] * 8, {"data_parallel_size": 2}),
        ([H100], {"size": 1, "weights": 16, "shared": 64 << 20}),
        ([T4], {"size": 1, "weights": 4, "dtype": "float16"}),
        ([], {"cuda": None}),
        ([], {"distributed_executor_backend": "ray"}),
    ],
)
def test_a_machine_that_will_do_passes(amiss, cards, changes):
    assert amiss(cards, **changes) == ""


@pytest.mark.parametrize(
    ("cards", "changes", "start"),
    [
        ([], {}, "error: vLLM needs 4 and no NVIDIA GPU is visible"),
        ([H100] * 2, {}, "error: vLLM needs 4 GPUs and sees 2"),
        ([H100] * 4, {"tensor-parallel-size": 8}, "error: vLLM needs 8 GPUs and sees 4"),
        ([H100] * 6, {"size": 6}, "error: the model's 64 attention heads cannot be split 6 ways"),
        ([H100] * 2, {"size": 2}, "error: the weights take 110.5 GiB of the 72.0 GiB"),
        ([H100] * 2, {"size": 2, "cpu_offload_gb": 50}, "warning: the weights take 110.5 GiB"),
        ([H100] * 4, {"gpu_memory_utilization": 0.7}, "warning: the weights take 55.2 GiB of the 56.0 GiB"),
        ([H100] * 4, {"free": 0.5}, "warning: vLLM wants 72.0 GiB of a GPU that has 40.0 GiB free"),
        ([H100] * 4, {"shared": 64 << 20}, "error: /dev/shm has 64 MiB free"),
        ([H100] * 4, {"shared": GIB}, "warning: /dev/shm has 1.0 GiB free"),
        ([H100] * 4, {"driver": 12080}, "warning: vLLM is built for CUDA 13 and the driver runs 12"),
        ([H100] * 4, {"cores": 8}, "warning: 8 cores"),
        ([V100] * 4, {"weights": 16}, "error: the installed build, for CUDA 13, cannot drive the Tesla V100"),
        ([T4] * 4, {"weights": 16}, "warning: the Tesla T4 (compute capability 7.5) has no bfloat16, so float16"),
        ([T4] * 4, {"weights": 16, "dtype": "bfloat16"}, "error: the Tesla T4 (compute capability 7.5) has no bf"),
    ],
)
def test_each_lack_is_one_finding_with_advice(amiss, cards, changes, start):
    [finding] = amiss(cards, **changes).splitlines()
    assert finding.startswith(start)
    assert "; " in finding


@pytest.mark.parametrize(("choice", "seen"), [("0,1", 2), ("GPU-3a, GPU-1", 2), ("2,9,1", 1)])
def test_only_visible_cards_count(amiss, monkeypatch, choice, seen):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", choice)
    assert f"needs 4 GPUs and sees {seen}" in amiss([H100] * 4)


def test_cards_that_cannot_be_looked_at_stop_nobody(amiss, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-1f")
    assert amiss([H100], size=1).startswith("warning: not checked")


def test_an_argument_that_is_no_number_is_named(amiss):
    with pytest.raises(ConfigError, match="gpu_memory_utilization is '90%'"):
        amiss([H100] * 4, gpu_memory_utilization="90%")


@pytest.fixture
def torch(tmp_path, monkeypatch):
    """Puts a package named torch first on the path, here and in child processes."""

    def install(cuda, flags=""):
        (tmp_path / "torch").mkdir()
        (tmp_path / "torch" / "version.py").write_text(f"cuda = {cuda!r}")
        (tmp_path / "torch" / "__init__.py").write_text(f"class _C:\n    _cuda_getArchFlags = lambda: {flags!r}")
        monkeypatch.delitem(sys.modules, "torch", raising=False)
        monkeypatch.delenv("VLLM_TARGET_DEVICE", raising=False)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    return install


@pytest.mark.parametrize(("cuda", "major"), [("13.0", 13), (None, None)])
def test_the_builds_cuda_is_read_without_importing_torch(torch, monkeypatch, cuda, major):
    torch(cuda)
    assert machine.cuda_of_build() == major
    assert "torch" not in sys.modules
    monkeypatch.setenv("VLLM_TARGET_DEVICE", "cpu")
    assert machine.cuda_of_build() is None


@pytest.mark.parametrize(("flags", "drives"), [("sm_70 sm_75 sm_90", True), ("sm_75 sm_80 sm_120", False)])
def test_under_cuda_12_torch_says_whether_it_drives_a_v100(torch, flags, drives):
    torch("12.8", flags)
    assert machine.build_drives(V100[1], 12) is drives


@pytest.mark.parametrize(
    ("width", "size", "args", "fails"),
    [(1536, 4, {}, False), (1536, 8, {}, True), (768, 4, {}, True), (1536, 8, {"enable_expert_parallel": True}, False)],
)
def test_experts_must_split_into_whole_fp8_blocks(monkeypatch, width, size, args, fails):
    monkeypatch.setattr(machine, "vllm_version", lambda: (0, 26))
    config = {"text_config": {"moe_intermediate_size": width}, "quantization_config": {"weight_block_size": [128, 128]}}
    findings = check_hardware(Demand.of(EngineSettings(tensor_parallel_size=size, args=args), config, 0))
    assert any(found.level is Level.ERROR and "FP8 blocks" in found.text for found in findings) == fails


def test_the_cache_is_given_in_clips_with_what_would_make_them_more(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setitem(sys.modules, "pynvml", nvml([H100] * 4, 13000, 1))
    monkeypatch.setattr(machine, "cuda_of_build", lambda: 13)
    config = {"num_hidden_layers": 94, "num_attention_heads": 64, "num_key_value_heads": 4, "head_dim": 128}
    findings = check_hardware(Demand.of(EngineSettings(), config, 221 * GIB), 5200)
    [text] = [found.text for found in findings if found.subject == "kv cache"]
    assert "hold 50 clips" in text
    assert "kv_cache_dtype=fp8" in text
