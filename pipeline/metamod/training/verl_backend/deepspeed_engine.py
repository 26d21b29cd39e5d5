"""DeepSpeed's ZeRO 2 and 3 as a verl engine. Loading the model, the optimiser and its schedule are verl's."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, override

import torch
from omegaconf import OmegaConf
from verl.utils.checkpoint.checkpoint_manager import BaseCheckpointManager
from verl.utils.device import get_device_id, get_device_name
from verl.utils.torch_dtypes import PrecisionType

from metamod.training.verl_backend.exporting_engine import ExportingEngine, Weights

_CHECKPOINT_TAG = "zero"


class ZeroEngine(ExportingEngine):
    module: Any

    @override
    def _build_fsdp_module(self, module: torch.nn.Module) -> torch.nn.Module:
        self._autocast_dtype = PrecisionType.to_dtype(self.engine_config.mixed_precision["param_dtype"])
        return module

    @override
    def initialize(self) -> None:
        import deepspeed

        # Otherwise DeepSpeed probes for compilers and on CPU builds a shared-memory kernel at start-up.
        deepspeed.ops.__compatible_ops__ = {}
        self._build_model_optimizer()
        # DeepSpeed selects its device by LOCAL_RANK, but Ray exposes only one GPU to each worker.
        os.environ["LOCAL_RANK"] = "0" if get_device_name() == "cpu" else str(get_device_id())
        self.zero, *_ = deepspeed.initialize(model=self.module, optimizer=self.optimizer, config=self._build_config())
        self.checkpoint_manager = BaseCheckpointManager(
            self.module, self.optimizer, self.lr_scheduler, checkpoint_config=self.checkpoint_config
        )
        self.model, self.module = self.module, self.zero

    def _build_config(self) -> Any:
        bucket_size = min(sum(parameter.numel() for parameter in self.module.parameters()) // 8, 200_000_000)
        config = {
            "train_micro_batch_size_per_gpu": 1,  # required, and unused: micro-batches are sized by tokens
            "gradient_clipping": self.optimizer_config.clip_grad,
            "bf16": {"enabled": self._autocast_dtype == torch.bfloat16},
            "data_types": {"grad_accum_dtype": "fp32"},
            "communication_data_type": "fp32",
            "zero_allow_untested_optimizer": True,
            "zero_force_ds_cpu_optimizer": False,  # DeepSpeed's own would have to be compiled
            "zero_optimization": {
                "stage": self.engine_config.zero_stage,
                "reduce_bucket_size": bucket_size,  # the default takes 2 GB for any model size
                "offload_optimizer": {"device": "cpu" if self._is_offload_optimizer else "none"},
            },
        }
        return OmegaConf.to_container(OmegaConf.merge(config, self.engine_config.deepspeed))

    @contextmanager
    @override
    def _gradient_sync_context(self, *, is_last_micro_batch: bool) -> Iterator[None]:
        self.zero.set_gradient_accumulation_boundary(is_last_micro_batch)
        yield

    def _run_backward(self, loss: torch.Tensor) -> None:
        self.zero.backward(loss, scale_wrt_gas=False)

    @override
    def optimizer_zero_grad(self) -> None:
        """Do nothing: DeepSpeed's step clears the gradients."""

    @override
    def optimizer_step(self) -> float:
        self.zero.step()
        return float(self.zero.get_global_grad_norm())

    @override
    def to(self, device: str, model: bool = True, optimizer: bool = True, grad: bool = True) -> None:
        """Do nothing: DeepSpeed manages the placement of its tensors."""

    @override
    def get_per_tensor_param(self, **_: Any) -> tuple[Weights, None]:
        return self.iterate_rollout_weights(), None

    def release_model(self) -> None:
        self.zero.destroy()

    def iterate_full_weights(self) -> Weights:
        from deepspeed.runtime.zero import GatheredParameters

        for name, tensor in self.model.state_dict(keep_vars=True).items():
            with GatheredParameters([tensor]):  # outside it, a ZeRO-3 parameter is empty
                weight = tensor.detach().clone()
            yield name, weight

    @override
    def save_checkpoint(
        self, local_path: str, hdfs_path: None = None, global_step: int = 0, max_ckpt_to_keep: int | None = None
    ) -> None:
        client_state = {"schedule": self.lr_scheduler.state_dict()}
        self.zero.save_checkpoint(local_path, _CHECKPOINT_TAG, client_state=client_state, save_latest=False)
        if self.rank == 0:
            self.checkpoint_manager.register_checkpoint(local_path, max_ckpt_to_keep)
        torch.distributed.barrier()

    @override
    def load_checkpoint(self, local_path: str, hdfs_path: None = None, del_local_after_load: bool = False) -> None:
        loaded_path, client_state = self.zero.load_checkpoint(local_path, _CHECKPOINT_TAG)
        if loaded_path is None:  # DeepSpeed only warns, and would continue from the initial weights
            raise FileNotFoundError(f"{local_path} contains no DeepSpeed checkpoint")
        self.lr_scheduler.load_state_dict(client_state["schedule"])
