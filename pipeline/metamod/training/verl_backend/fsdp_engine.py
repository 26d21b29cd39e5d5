"""verl's FSDP2 engine with prefix sharing, on CPU and GPU."""

from dataclasses import replace
from typing import Any, override

import torch
from peft.tuners.lora import LoraLayer
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor
from verl.utils.device import get_device_id, get_device_name

from metamod.training.verl_backend.exporting_engine import ExportingEngine, Weights


class FsdpEngine(ExportingEngine):
    engine_config: Any

    @override
    def _build_lora_module(self, module: torch.nn.Module) -> Any:
        torch.manual_seed(self.engine_config.seed)  # verl does not seed the adapters' initialisation
        module = super()._build_lora_module(module)
        for parameter in module.parameters():
            if parameter.requires_grad:  # verl casts them to the frozen weights' type; bf16 rounds small updates away
                parameter.data = parameter.data.float()
        return module

    @override
    def _build_fsdp_module(self, module: torch.nn.Module) -> Any:
        config = self.engine_config
        if get_device_name() == "cpu":  # verl would keep a reference model in pinned memory, which needs a GPU
            self.engine_config = replace(config, forward_only=False)
        module = super()._build_fsdp_module(module)
        self.engine_config = config
        return module

    @override
    def load_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        """Replace the device mesh that verl pickles with each shard, which other versions of torch cannot use."""
        mesh = next(self.module.parameters()).device_mesh

        def rebind_state(_: object, state: dict[str, Any], *__: object) -> None:
            _rebind_shards(state, mesh)

        with (
            self.module.register_load_state_dict_pre_hook(rebind_state),
            self.optimizer.register_load_state_dict_pre_hook(rebind_state),
        ):
            super().load_checkpoint(*args, **kwargs)

    @override
    def get_per_tensor_param(self, **options: Any) -> tuple[Weights, Any]:
        if self._is_lora and self.model_config.lora.get("merge"):
            return self.iterate_rollout_weights(), None  # verl's merge would copy the base model to the host and back
        return super().get_per_tensor_param(**options)  # type: ignore[no-any-return]

    def iterate_full_weights(self) -> Weights:
        model = self.module.get_base_model() if self._is_lora else self.module
        self.module.reshard()
        state = model.state_dict()
        for name, shard in state.items():
            if ".lora_" in name:
                continue
            weight = _gather_shards(shard)
            if name.endswith(".base_layer.weight"):
                layer = name.removesuffix(".base_layer.weight")
                down, up = (_gather_shards(state[f"{layer}.lora_{side}.default.weight"]) for side in "AB")
                weight = _merge_adapter(model.get_submodule(layer), weight, up @ down)
            yield name.replace(".base_layer", ""), weight


def _rebind_shards(state: dict[Any, Any], mesh: DeviceMesh) -> None:
    for key, value in state.items():
        if isinstance(value, dict):
            _rebind_shards(value, mesh)
        elif isinstance(value, DTensor):
            with torch.no_grad():
                shard = value.to_local()
            state[key] = DTensor.from_local(shard, mesh, value.placements, shape=value.shape, stride=value.stride())


def _gather_shards(shard: torch.Tensor) -> torch.Tensor:
    shard = shard.to(get_device_id())
    return shard.full_tensor() if isinstance(shard, DTensor) else shard


def _merge_adapter(layer: LoraLayer, weight: torch.Tensor, delta: torch.Tensor) -> torch.Tensor:
    delta = delta.T if getattr(layer, "fan_in_fan_out", False) else delta
    return torch.add(weight, delta, alpha=layer.scaling["default"]).to(weight.dtype)
