"""verl's training worker, extended with supervised updates and model export."""

from collections.abc import Sequence
from functools import partial

from verl.single_controller.base.decorator import Dispatch, register
from verl.utils import tensordict_utils as tu
from verl.utils.metric import reduce_metrics
from verl.workers.engine_workers import ActorRolloutRefWorker
from verl.workers.utils.losses import sft_loss

from metamod.training.prefix_sharing.packing import TokenSequence
from metamod.training.verl_backend.batches import build_supervised_batch


class EngineWorker(ActorRolloutRefWorker):  # type: ignore[misc]
    @register(dispatch_mode=Dispatch.ONE_TO_ALL)  # type: ignore[untyped-decorator]
    def export_model(self, model_directory: str) -> None:
        self.actor.engine.export_model(model_directory)

    def run_sft_step(self, rows: Sequence[TokenSequence]) -> float:
        """Update on this rank's `rows` and return the loss. Every rank must call this."""
        batch = build_supervised_batch(rows)
        tu.assign_non_tensor(batch, num_mini_batch=1)
        self.set_loss_fn(partial(sft_loss, None))
        return float(reduce_metrics(tu.get(self.update_actor(batch), "metrics"))["loss"])
