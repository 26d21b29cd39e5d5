"""The CPU as a verl platform. Each rank reserves one logical Ray "GPU", the only resource that verl counts."""

import resource
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any, override

import psutil
import torch
from verl.plugin.platform import PlatformBase, PlatformRegistry


def _do_nothing(*_: Any, **__: Any) -> None:
    pass


def _init_process_group(_index: int) -> None:
    # A worker selects its device just before verl asks for the backend "cpu:gloo,cpu:gloo", which torch rejects.
    if not torch.distributed.is_initialized():
        torch.distributed.init_process_group("gloo")


def _get_resident_bytes(*_: Any) -> int:
    return int(psutil.Process().memory_info().rss)


def _get_peak_bytes(*_: Any) -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def _get_free_and_total_bytes(*_: Any) -> tuple[int, int]:
    memory = psutil.virtual_memory()
    return memory.available, memory.total


_TORCH_CUDA_EQUIVALENTS = {
    "set_device": _init_process_group,
    "get_device_name": lambda *_: "CPU",
    "empty_cache": _do_nothing,
    "ipc_collect": _do_nothing,
    "set_rng_state": torch.set_rng_state,
    "memory_allocated": _get_resident_bytes,
    "memory_reserved": _get_resident_bytes,
    "max_memory_allocated": _get_peak_bytes,
    "max_memory_reserved": _get_peak_bytes,
    "mem_get_info": _get_free_and_total_bytes,
}


@PlatformRegistry.register(platform="cpu")
class CpuPlatform(PlatformBase):  # type: ignore[misc]
    device_name = vendor_name = "cpu"
    device_module = SimpleNamespace(
        **{name: getattr(torch.cpu, name) for name in torch.cpu.__all__} | _TORCH_CUDA_EQUIVALENTS
    )

    set_device = synchronize = set_allocator_settings = empty_cache = _do_nothing
    profiler_start = profiler_stop = cudart = _do_nothing
    manual_seed = manual_seed_all = staticmethod(torch.manual_seed)

    @override
    def is_available(self) -> bool:
        return True

    @override
    def is_platform_available(self, use_smi_check: bool = False) -> bool:
        return False  # selected only by name, so that detection never chooses it on a GPU host

    @override
    def is_ipc_supported(self) -> bool:
        return False

    @override
    def current_device(self) -> str:
        return "cpu"  # verl passes this to `Tensor.to`, where an integer would mean a GPU

    @override
    def device_count(self) -> int:
        return 1

    @override
    def get_device_capability(self, device_index: int = 0) -> tuple[None, None]:
        return None, None

    @override
    def communication_backend_name(self) -> str:
        return "gloo"

    @override
    def visible_devices_envvar(self) -> str:
        return "CUDA_VISIBLE_DEVICES"

    @override
    def nvtx_range(self, msg: str) -> AbstractContextManager[None]:
        return nullcontext()

    @override
    def ray_resource_name(self) -> str:
        return "GPU"

    @override
    def ray_noset_envvars(self) -> list[str]:
        return ["RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"]
