"""The forward and backward pass that both engines run.

The gradient equals verl's, because verl's loss still divides by the size of the full batch. The log-probabilities
come from one prefix tree, and rows that cannot change the gradient are skipped.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, override

import torch
from tensordict import TensorDict
from torch import distributed
from verl.utils import tensordict_utils as tu
from verl.utils.device import get_device_id
from verl.utils.metric import Metric
from verl.utils.torch_functional import calculate_sum_pi_squared_from_logits, entropy_from_logits
from verl.workers.config.optimizer import build_optimizer
from verl.workers.engine import FSDPEngineWithLMHead
from verl.workers.engine.utils import postprocess_batch_func
from verl.workers.utils.padding import response_from_nested

from metamod.training.prefix_sharing import attention, packing
from metamod.training.prefix_sharing.tree import PrefixTree
from metamod.training.verl_backend.batches import find_rows_with_advantage, read_rows, split_batch

LossFunction = Callable[..., tuple[torch.Tensor, dict[str, Any]]]

_OPTIONAL_OUTPUTS = {"entropy": entropy_from_logits, "sum_pi_squared": calculate_sum_pi_squared_from_logits}


class PrefixSharingEngine(FSDPEngineWithLMHead):  # type: ignore[misc]
    @override
    def _build_module(self) -> torch.nn.Module:
        module = super()._build_module()
        for submodule in module.modules():
            if type(submodule).__name__.endswith("RotaryEmbedding"):
                # verl's cast to bf16 has rounded the frequencies, which the rollout and the export keep exact.
                module._init_weights(submodule.float())
        self.shares_prefixes = self.engine_config.share_prompt
        if self.shares_prefixes and (reason := self._get_unsupported_reason()):
            logging.getLogger(__name__).warning("Prompts are not shared, so training is slower: %s.", reason)
            self.shares_prefixes = False
        if self.shares_prefixes:
            module.set_attn_implementation(attention.IMPLEMENTATION_NAME)
        return module  # type: ignore[no-any-return]

    def _get_unsupported_reason(self) -> str | None:
        model_type = self.model_config.hf_config.model_type
        if model_type not in attention.SUPPORTED_MODEL_TYPES:
            return f"prefix sharing is not tested for model_type={model_type}"
        if self.use_ulysses_sp or self.model_config.use_fused_kernels:
            return "sequence parallelism and fused kernels need verl's own forward pass"
        return None

    @override
    def _build_optimizer(self, module: torch.nn.Module) -> Any:
        config = self.optimizer_config
        if (config.optimizer_impl, config.optimizer) == ("torch.optim", "AdamW"):
            # With few tokens left to compute, the optimiser's passes over the weights are much of a step.
            overrides = {"fused": True, **(config.override_optimizer_config or {})}
            config = replace(config, override_optimizer_config=overrides)
        return build_optimizer(module.parameters(), config)

    @override
    def forward_backward_batch(
        self, data: TensorDict, loss_function: LossFunction | None, forward_only: bool = False
    ) -> Any:
        tu.assign_non_tensor(
            data,
            sp_size=self.ulysses_sequence_parallel_size,
            dp_size=self.get_data_parallel_size(),
            batch_num_tokens=self._all_reduce(int(data["loss_mask"].sum()), distributed.ReduceOp.SUM),
            use_dynamic_bsz=True,  # makes verl restore the order of the outputs
        )
        if loss_function and "advantages" in data and "old_log_probs" not in data:
            loss_function = partial(_compute_on_policy_loss, loss_function)
        rows_per_state = tu.get(data, "rows_per_state", 1)  # consecutive rows that the exact loss compares
        partitions = self._partition_rows(data, rows_per_state)
        outputs = []
        # Ranks synchronise in every layer, so an empty partition runs the first state with a loss weight of zero.
        micro_batches = split_batch(data, (indices or list(range(rows_per_state)) for indices, _ in partitions))
        for number, (partition, micro_batch) in enumerate(zip(partitions, micro_batches, strict=True), start=1):
            sync_context = self._gradient_sync_context(is_last_micro_batch=number == len(partitions))
            with torch.no_grad() if forward_only else sync_context:
                loss, output = self.forward_step(micro_batch, loss_function, forward_only)
                if not forward_only:
                    self._run_backward(loss if partition.indices else loss * 0)
            if not partition.indices:
                output = {"loss": 0.0, "metrics": _zero_metrics(output["metrics"])}
            elif not forward_only:
                del output["model_output"]
            outputs.append(output)
        result = postprocess_batch_func(outputs, [indices for indices, _ in partitions if indices], data)
        token_count = sum(partition.token_count for partition in partitions)
        # verl averages metrics over ranks, so scale this one to get the sum.
        result["metrics"]["computed_tokens"] = Metric("sum", token_count * self.get_data_parallel_size())
        return result

    def _partition_rows(self, data: TensorDict, rows_per_state: int) -> list[packing.RowGroup]:
        rows = read_rows(data)
        indices = find_rows_with_advantage(data) if tu.get(data, "advantage_only", False) else list(range(len(rows)))
        if self.shares_prefixes:
            groups = packing.group_by_prompt(rows, indices)
        else:
            groups = packing.group_consecutive(rows, indices, rows_per_state)
        count = packing.count_micro_batches(groups, data["max_token_len_per_gpu"] * self.ulysses_sequence_parallel_size)
        return packing.balance_groups(groups, self._all_reduce(count, distributed.ReduceOp.MAX))

    def _all_reduce(self, value: int, op: Any) -> int:
        total = torch.tensor(value, device=get_device_id())
        distributed.all_reduce(total, op, self.get_data_parallel_group())
        return int(total)

    def _run_backward(self, loss: torch.Tensor) -> None:
        (self.scaler.scale(loss) if self.scaler else loss).backward()

    @override
    def prepare_model_inputs(self, micro_batch: TensorDict) -> Any:
        if not self.shares_prefixes:
            return super().prepare_model_inputs(micro_batch)
        rows = read_rows(micro_batch)
        tree = PrefixTree(rows, micro_batch["input_ids"].device)
        inputs = {"input_ids": tree.tokens[None], "position_ids": tree.positions[None]}
        return inputs | {"logits_to_keep": tree.logit_nodes, "tree": tree}, (rows, tree)

    @override
    def prepare_model_outputs(
        self, output: Any, output_args: Any, micro_batch: TensorDict, logits_processor_func: LossFunction | None
    ) -> Any:
        if not self.shares_prefixes:
            return super().prepare_model_outputs(output, output_args, micro_batch, logits_processor_func)
        rows, tree = output_args
        logits = output.logits[0].float()
        if (temperature := micro_batch["temperature"]) != 1:
            logits = logits / temperature
        values = {"log_probs": logits.log_softmax(-1)[tree.logit_indices, tree.targets]}
        for name, compute_output in _OPTIONAL_OUTPUTS.items():
            if tu.get(micro_batch, f"calculate_{name}", False):
                values[name] = compute_output(logits)[tree.logit_indices]

        # verl expects a value at every token, predicting the next token, and reads those that predict the response.
        offsets = micro_batch["input_ids"].offsets()
        ends = offsets.tolist()[1:]
        slots = [
            slot for row, end in zip(rows, ends, strict=True) for slot in range(end - len(row.response) - 1, end - 1)
        ]
        index = offsets.new_tensor(slots)
        return {
            name: torch.nested.nested_tensor_from_jagged(value.new_zeros(ends[-1]).index_copy(0, index, value), offsets)
            for name, value in values.items()
        }


def _compute_on_policy_loss(
    loss: LossFunction, model_output: dict[str, torch.Tensor], data: TensorDict, **options: Any
) -> Any:
    """Use the current log-probabilities as the old ones, which they equal before a batch's only update."""
    log_probs = model_output["log_probs"].detach()  # sliced on the host, to avoid a GPU synchronisation per row
    data["old_log_probs"] = response_from_nested(log_probs.cpu(), data["response_mask"].cpu()).to(log_probs.device)
    return loss(model_output=model_output, data=data, **options)


def _zero_metrics(metrics: dict[str, Any]) -> dict[str, Any]:
    return metrics | {name: Metric(old.aggregation, 0.0) for name, old in metrics.items() if isinstance(old, Metric)}
