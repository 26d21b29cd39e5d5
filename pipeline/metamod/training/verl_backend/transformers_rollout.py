"""A transformers rollout backend for verl. It runs in the training worker, so a weight update is a memory copy."""

from collections.abc import Iterable
from typing import Any, override

import msgspec
import torch
from omegaconf import OmegaConf
from verl.single_controller.base.decorator import Dispatch, register
from verl.workers.rollout.base import _ROLLOUT_REGISTRY, BaseRollout
from verl.workers.rollout.replica import RolloutReplica, RolloutReplicaRegistry, TokenOutput

from metamod.models import Placement
from metamod.models.transformers_backend import TransformersModel
from metamod.settings.models import ModelSettings
from metamod.training.verl_backend.sft import run_sft_on_rank
from metamod.training.verl_backend.worker import EngineWorker


class TransformersRollout(BaseRollout):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        spec = OmegaConf.to_container(OmegaConf.create(self.config.engine_kwargs["transformers"]))
        self.model = TransformersModel(msgspec.convert(spec, ModelSettings), Placement())

    @override
    async def update_weights(self, weights: Iterable[tuple[str, torch.Tensor]], *_: object, **__: object) -> None:
        state_dict = self.model.module.state_dict()
        for name, weight in weights:
            state_dict[name].copy_(weight.detach())

    @override
    async def resume(self, tags: list[str]) -> None:
        """Do nothing: the weights are never offloaded."""

    @override
    async def release(self) -> None:
        """Do nothing: there is no cache between batches."""


class SamplingWorker(EngineWorker):
    @register(dispatch_mode=Dispatch.ONE_TO_ALL)  # type: ignore[untyped-decorator]
    @override
    def init_model(self) -> None:
        """Run SFT first, because it writes the weights at `model.path`."""
        if sft_config := self.config.get("sft"):
            run_sft_on_rank(sft_config)
        super().init_model()

    @register(dispatch_mode=Dispatch.DIRECT_ROLLOUT_METHOD)  # type: ignore[untyped-decorator]
    async def generate(self, prompt_ids: list[int], sampling_params: dict[str, Any], **_: object) -> TokenOutput:
        seed, temperature = sampling_params["seed"], sampling_params["temperature"]
        tokens = await self.rollout.model.generate_tokens(prompt_ids, seed, temperature)
        return TokenOutput(token_ids=tokens, stop_reason="completed")


class TransformersReplica(RolloutReplica):  # type: ignore[misc]
    @override
    async def launch_servers(self) -> None:
        """Leave `servers` empty, so that verl sends no sleep or wake-up calls."""
        self._server_handle, self._server_address = self.workers[0], f"rank {self.replica_rank}"


RolloutReplicaRegistry.register("transformers", lambda: TransformersReplica)
_ROLLOUT_REGISTRY["transformers", "async"] = f"{__name__}.TransformersRollout"  # verl has no public API for it
