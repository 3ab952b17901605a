"""Hold what vLLM will ask for against what the machine has. Only what is sure to fail is an error."""

from collections.abc import Iterator, Sequence

from clipmill.doctor import machine
from clipmill.doctor.finding import GIB, Finding, Level, amount
from clipmill.engines.vllm.arguments import MEMORY_SHARE
from clipmill.engines.vllm.cards import Gpu, GpusUnknown, read_gpus
from clipmill.engines.vllm.memory import Demand
from clipmill.video.pool.cores import granted_cores

_BFLOAT16 = (8, 0)
# Beside the weights: the vision encoder's activations, CUDA graphs, and a KV cache worth having.
_WORKING_BYTES = 4 * GIB
# vLLM refuses to make its largest message queue in less.
_LEAST_SHARED_BYTES = 256 << 20
_CORES_A_GPU = 4
# With these, the weights take less GPU memory than disk.
_SHRINKING = ("quantization", "cpu_offload_gb", "offload_group_size", "hf_overrides", "enable_expert_parallel")


def check_hardware(demand: Demand, clip_tokens: int | None = None) -> Iterator[Finding]:
    """`clip_tokens` are those of a usual clip's frames."""
    size, heads = demand.number("tensor_parallel_size"), demand.config.get("num_attention_heads")
    if isinstance(heads, int) and heads % size:
        text = f"the model's {heads} attention heads cannot be split {size:g} ways"
        yield Finding(Level.ERROR, "gpus", f"{text}; set engine.tensor_parallel_size to a divisor of {heads}")
    yield from _check_fp8_blocks(demand)
    if demand.gpus > 1 and (free := machine.free_shared_memory()) is not None:
        yield check_shared_memory(free, demand.gpus)
    if (cuda := machine.cuda_of_build()) is None:
        yield Finding(Level.OK, "gpus", "not checked: no CUDA build of vLLM is in use")
    elif demand.arguments.get("distributed_executor_backend") == "ray" or demand.number("nnodes") > 1:
        yield Finding(Level.OK, "gpus", "not checked: they may be on other machines")
    else:
        try:
            gpus, driver = read_gpus()
        except GpusUnknown as reason:
            yield Finding(Level.WARNING, "gpus", f"not checked, since {reason}; look at them with nvidia-smi")
        else:
            yield from check_gpus(demand, gpus, cuda, driver)
            if clip_tokens and len(gpus) >= demand.gpus:
                yield from _check_cache(demand, gpus[: demand.gpus], clip_tokens)


def _check_fp8_blocks(demand: Demand) -> Iterator[Finding]:
    """Each GPU holds a slice of every expert, and vLLM 0.26 needs that slice to be whole blocks."""
    width, size = demand.config.get("moe_intermediate_size"), int(demand.number("tensor_parallel_size"))
    block = max((demand.config.get("quantization_config") or {}).get("weight_block_size") or [0])
    if not width or not block or demand.arguments.get("enable_expert_parallel"):
        return
    ways = max(1, size * int(demand.number("data_parallel_size")))
    if width % (ways * block):
        fitting = [str(each) for each in (1, 2, 4, 8) if width % (each * block) == 0]
        text = f"experts of width {width} cannot be split {ways} ways into FP8 blocks of {block}"
        advice = f"set engine.args.enable_expert_parallel to true, or split them {' or '.join(fitting)} ways"
        # Later versions are not known to fail.
        level = Level.WARNING if machine.vllm_version() > (0, 26) else Level.ERROR
        yield Finding(level, "gpus", f"{text}, and vLLM 0.26 fails on that; {advice}")


def _check_cache(demand: Demand, gpus: Sequence[Gpu], clip_tokens: int) -> Iterator[Finding]:
    allowed = demand.number("gpu_memory_utilization", MEMORY_SHARE) * min(gpu.total_bytes for gpu in gpus)
    if demand.weight_bytes and (cache := demand.kv_cache(allowed)) and cache.tokens:
        yield Finding(Level.OK, "kv cache", f"about {demand.describe_cache(cache, clip_tokens)}")


def check_gpus(demand: Demand, gpus: Sequence[Gpu], cuda: int, driver: int | None) -> Iterator[Finding]:
    if not gpus:
        advice = (
            "check nvidia-smi, CUDA_VISIBLE_DEVICES and the container's GPU request, "
            "or set engine.kind to openai or transformers"
        )
        yield Finding(Level.ERROR, "gpus", f"vLLM needs {demand.gpus} and no NVIDIA GPU is visible; {advice}")
        return
    if len(gpus) < demand.gpus:
        advice = "grant more, or lower engine.tensor_parallel_size"
        yield Finding(Level.ERROR, "gpus", f"vLLM needs {demand.gpus} GPUs and sees {len(gpus)}; {advice}")
        return
    used = gpus[: demand.gpus]
    yield Finding(Level.OK, "gpus", f"{len(used)} of {len(gpus)} will be used: {used[0].name}")
    if driver is not None and driver < cuda:
        advice = "upgrade the driver, unless CUDA's compatibility libraries are in use"
        yield Finding(Level.WARNING, "gpus", f"vLLM is built for CUDA {cuda} and the driver runs {driver}; {advice}")
    yield from _check_generation(demand, min(used, key=lambda gpu: gpu.capability), cuda)
    yield from _check_memory(demand, used)
    if (cores := granted_cores()) < (wanted := _CORES_A_GPU * len(used)):
        text = f"{cores} cores cannot both drive the GPUs and decode for them; grant {wanted} or more"
        yield Finding(Level.WARNING, "cores", text)


def _check_generation(demand: Demand, gpu: Gpu, cuda: int) -> Iterator[Finding]:
    card = f"the {gpu.name} (compute capability {gpu.capability[0]}.{gpu.capability[1]})"
    dtype = demand.arguments.get("dtype", "auto")
    if not machine.build_drives(gpu.capability, cuda):
        advice = "install a torch and a vLLM that were built for it, or use a newer card"
        yield Finding(Level.ERROR, "gpus", f"the installed build, for CUDA {cuda}, cannot drive {card}; {advice}")
    elif gpu.capability < _BFLOAT16 and dtype == "bfloat16":
        yield Finding(Level.ERROR, "gpus", f"{card} has no bfloat16; set engine.args.dtype to float16")
    elif gpu.capability < _BFLOAT16 and dtype == "auto":
        advice = "look at the first answers, since some models overflow in it"
        yield Finding(Level.WARNING, "gpus", f"{card} has no bfloat16, so float16 is used; {advice}")


def _check_memory(demand: Demand, gpus: Sequence[Gpu]) -> Iterator[Finding]:
    share = demand.number("gpu_memory_utilization", MEMORY_SHARE)
    if busy := [gpu for gpu in gpus if gpu.free_bytes < share * gpu.total_bytes]:
        text = f"vLLM wants {amount(share * busy[0].total_bytes)} of a GPU that has {amount(busy[0].free_bytes)} free"
        advice = "stop what else uses it, or lower engine.args.gpu_memory_utilization"
        yield Finding(Level.WARNING, "memory", f"{text}; {advice}")
    if not demand.weight_bytes:
        return
    weights = demand.weight_bytes_a_gpu
    smallest = min(gpu.total_bytes for gpu in gpus)
    # A KV cache of a stated size takes the place of the share.
    allowed = smallest if demand.arguments.get("kv_cache_memory_bytes") else share * smallest
    text = f"the weights take {amount(weights)} of the {amount(allowed)} that vLLM may use on each GPU"
    if weights + _WORKING_BYTES <= allowed:
        yield Finding(Level.OK, "memory", text)
        return
    hopeless = weights > allowed and not any(map(demand.arguments.get, _SHRINKING))
    advice = "raise engine.tensor_parallel_size, or choose a smaller or a quantised model"
    yield Finding(Level.ERROR if hopeless else Level.WARNING, "memory", f"{text}; {advice}")


def check_shared_memory(free: int, gpus: int) -> Finding:
    text = f"/dev/shm has {amount(free)} free for {gpus} ranks"
    if free >= gpus * GIB:
        return Finding(Level.OK, "shm", text)
    advice = f"give it {4 * gpus} GiB, with the chart's sharedMemory or Docker's --shm-size"
    return Finding(Level.ERROR if free < _LEAST_SHARED_BYTES else Level.WARNING, "shm", f"{text}; {advice}")
