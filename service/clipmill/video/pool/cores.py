"""How many cores this process is really granted, and how many decoders they carry."""

from clipmill.settings.sources import DecodeSettings


def granted_cores() -> int:
    """The lesser of the CPU affinity and the container's quota."""
    from loky import cpu_count  # decoder processes import this module, and have no use for it

    return int(cpu_count())


def cpu_processes(decode: DecodeSettings, cores: int) -> int:
    """Some cores are left to the engine, whose threads starve the GPU when they wait."""
    if decode.processes:
        return decode.processes
    if decode.nvdec_processes:
        return max(1, processes_with_nvdec(cores) - decode.nvdec_processes)
    return cores - cores // 4


def processes_with_nvdec(cores: int) -> int:
    """Of both kinds together. NVDEC keeps the engine full, and a full engine needs more of the host."""
    return cores * 5 // 8
