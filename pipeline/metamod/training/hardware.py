"""The inputs of a plan: the available hardware and the model's dimensions."""

from functools import cache
from typing import Any, NamedTuple

import psutil

from metamod.errors import UserError
from metamod.models.cpu import has_native_bfloat16
from metamod.models.identity import translate_load_errors
from metamod.runtime.ray_session import (
    build_node_affinity,
    count_cores,
    count_gpus_by_node,
    list_live_nodes,
    open_ray_session,
)
from metamod.settings import RaySettings

CPUS_PER_RANK = 3  # Ray CPU slots that verl reserves with each rank's GPU
CPUS_FOR_QUEUE = 2  # Ray CPU slots for TransferQueue's controller and storage
_ALL_GPUS_VISIBLE = {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}


class Hardware(NamedTuple):
    node_capacities: tuple[int, ...]  # the maximum rank count of each node
    has_gpu: bool
    memory_bytes: int  # of the smallest GPU or, without GPUs, of the smallest node
    has_bf16: bool
    core_count: int


class ModelDimensions(NamedTuple):
    parameter_count: int
    layer_count: int
    hidden_size: int
    intermediate_size: int
    head_count: int
    kv_size: int  # cached keys and values per token and layer
    vocabulary_size: int
    context_length: int


def detect_hardware(settings: RaySettings) -> Hardware:
    if settings.address is None:
        return _detect_local_hardware()
    with open_ray_session(settings):
        return _detect_cluster_hardware()


@cache
def read_model_dimensions(model: str, revision: str | None) -> ModelDimensions:
    """Read only the model's configuration, so that a model that cannot fit is rejected before it is downloaded."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    with translate_load_errors(model), torch.device("meta"):
        full_config = AutoConfig.from_pretrained(model, revision=revision)
        parameter_count = AutoModelForCausalLM.from_config(full_config).num_parameters()
    config: Any = full_config.get_text_config()
    head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return ModelDimensions(
        parameter_count,
        config.num_hidden_layers,
        config.hidden_size,
        getattr(config, "intermediate_size", 4 * config.hidden_size),
        config.num_attention_heads,
        2 * head_size * getattr(config, "num_key_value_heads", config.num_attention_heads),
        config.vocab_size,
        config.max_position_embeddings,
    )


def _detect_local_hardware() -> Hardware:
    import torch

    gpus = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    if not gpus:
        return Hardware((count_cores(),), False, psutil.virtual_memory().total, has_native_bfloat16(), count_cores())
    has_bf16 = all(gpu.major >= 8 for gpu in gpus)
    return Hardware((len(gpus),), True, min(gpu.total_memory for gpu in gpus), has_bf16, count_cores())


def _detect_cluster_hardware() -> Hardware:
    import ray

    has_gpu = any(count_gpus_by_node())
    nodes = [node for node in list_live_nodes() if node["Resources"].get("GPU")]
    if not nodes:
        raise UserError("verl needs a GPU slot for each rank, also on CPU: start the nodes with ray start --num-gpus=1")
    capacities = tuple(int(node["Resources"]["GPU"]) for node in nodes)
    for node, rank_count in zip(nodes, capacities, strict=True):
        available, required = node["Resources"].get("CPU", 0), rank_count * CPUS_PER_RANK + CPUS_FOR_QUEUE
        if available < required:
            raise UserError(
                f"{node['NodeManagerHostname']} has {available:g} CPU slots, but verl needs {rank_count} ranks × "
                f"{CPUS_PER_RANK} + {CPUS_FOR_QUEUE} = {required}: start it with ray start --num-cpus={required}"
            )
    # The task sees all GPUs of its node and reserves none, so it never waits for one.
    task = ray.remote(num_cpus=0, runtime_env={"env_vars": _ALL_GPUS_VISIBLE})(_detect_local_hardware)
    results = ray.get([task.options(scheduling_strategy=build_node_affinity(node)).remote() for node in nodes])
    _, _, memory_sizes, bf16_flags, core_counts = zip(*results, strict=True)
    return Hardware(capacities, has_gpu, min(memory_sizes), all(bf16_flags), min(core_counts))
