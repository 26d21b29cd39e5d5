from contextlib import closing

from metamod.runtime.tracking import Tracker
from metamod.settings.load import load_settings
from metamod.training.checkpoints import CheckpointManager, get_model_directory
from metamod.training.heldout import HeldoutEvaluator
from metamod.training.plan import make_plan
from support.training import SMOL, build_gpu_cluster


def test_models_are_pruned_when_no_heldout_question_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr("metamod.training.heldout.score_checkpoint", lambda *arguments: {})
    settings, checkpoints = load_settings(), CheckpointManager(tmp_path)
    with closing(
        HeldoutEvaluator(
            settings, make_plan(settings, SMOL, build_gpu_cluster(1)), {"cell": None}, checkpoints, Tracker()
        )
    ) as evaluator:
        for step in (1, 2, 3):
            get_model_directory(tmp_path, step).mkdir(parents=True)
            checkpoints.record_metrics(step, {"val/reward": 1.0})
            evaluator.score_step(step, None)
            checkpoints.prune_steps(1, evaluator.list_unscored_steps())
    assert list(checkpoints.list_models()) == [3]
