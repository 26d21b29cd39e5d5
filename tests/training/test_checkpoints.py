import pytest

from metamod.errors import UserError
from metamod.settings.load import load_settings
from metamod.training.checkpoints import CheckpointManager, get_model_directory
from metamod.training.plan import make_plan
from support.jsonl import read_jsonl
from support.training import QWEN_7B, build_gpu_cluster


def write_checkpoint(manager, step, complete=True, **metrics):
    get_model_directory(manager.directory, step).mkdir(parents=True)
    (manager.directory / "checkpoints" / f"global_step_{step}").mkdir(parents=True)
    if complete:
        (manager.directory / "checkpoints" / "latest_checkpointed_iteration.txt").write_text(str(step))
    manager.record_metrics(step, {name.replace("_", "/"): value for name, value in metrics.items()})


def list_subdirectories(directory):
    return sorted(path.name for path in directory.iterdir() if path.is_dir())


def test_best_step_depends_only_on_validation_reward(tmp_path):
    manager = CheckpointManager(tmp_path)
    for step, reward, heldout in [(0, 3.0, 0.1), (5, 2.0, 0.2), (10, 2.0, 0.1), (15, 1.5, 0.9)]:
        write_checkpoint(manager, step, val_reward=reward, heldout_accuracy=heldout)
    assert manager.find_best_step() == 10
    manager.record_metrics(5, {"val/sampled_reward": 1.9})
    manager.record_metrics(10, {"val/sampled_reward": 1.8})
    assert manager.find_best_step() == 5


def test_pruning_keeps_best_and_unscored_models_and_latest_checkpoints(tmp_path):
    manager = CheckpointManager(tmp_path)
    for step, reward in [(5, 1.0), (10, 2.0), (15, 1.5), (20, 1.0)]:
        write_checkpoint(manager, step, val_reward=reward)
    manager.prune_steps(keep_count=2, unscored_steps={5})
    assert list_subdirectories(tmp_path / "models") == ["step_10", "step_5"]
    assert list_subdirectories(tmp_path / "checkpoints") == ["global_step_15", "global_step_20"]


def test_reopening_deletes_steps_after_last_complete_checkpoint(tmp_path):
    manager = CheckpointManager(tmp_path)
    write_checkpoint(manager, 2, val_reward=1.0)
    manager.record_metrics(3, {"loss": 1.0})
    write_checkpoint(manager, 4, complete=False, val_reward=9.0)
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 5, "lo')
    manager = CheckpointManager(tmp_path)
    assert (manager.resume_step, manager.find_best_step(), list_subdirectories(tmp_path / "checkpoints")) == (
        2,
        2,
        ["global_step_2"],
    )
    assert read_jsonl(tmp_path / "metrics.jsonl") == [{"step": 2, "val/reward": 1.0}]


def test_late_metrics_are_merged_into_their_step(tmp_path):
    manager = CheckpointManager(tmp_path)
    manager.record_metrics(1, {"loss": 1.0, "ratio": float("nan")})
    manager.record_metrics(2, {"loss": 0.5})
    manager.record_metrics(1, {"heldout/accuracy": 0.5})
    assert read_jsonl(tmp_path / "metrics.jsonl") == [
        {"step": 1, "loss": 1.0, "heldout/accuracy": 0.5},
        {"step": 2, "loss": 0.5},
    ]


def test_resume_with_different_rank_count_is_rejected(tmp_path):
    eight_ranks, four_ranks = (make_plan(load_settings([]), QWEN_7B, build_gpu_cluster(count)) for count in (8, 4))
    manager = CheckpointManager(tmp_path)
    manager.pin_layout(four_ranks)
    manager.pin_layout(eight_ranks)
    write_checkpoint(manager, 5)
    with pytest.raises(UserError, match=r"train\.ranks=8 .* would have train\.ranks=4"):
        CheckpointManager(tmp_path).pin_layout(four_ranks)


@pytest.mark.parametrize(("valid", "hint"), [(0.0, "train.warm.enabled=true"), (1.0, "raise train.temperature")])
def test_run_without_advantage_fails_with_hint(tmp_path, valid, hint):
    manager = CheckpointManager(tmp_path)
    for step in (1, 2, 3):
        manager.require_advantage(max_uniform_steps=3)
        manager.record_metrics(step, {"groups/uniform": 1.0, "decisions/valid": valid})
    with pytest.raises(UserError, match=hint):
        manager.require_advantage(max_uniform_steps=3)
    manager.record_metrics(1, {"groups/uniform": 0.5})
    manager.require_advantage(max_uniform_steps=3)


def test_empty_checkpoint_marker_resumes_from_latest_checkpoint(tmp_path):
    manager = CheckpointManager(tmp_path)
    for step in (5, 10):
        write_checkpoint(manager, step, val_reward=1.0)
    (tmp_path / "checkpoints" / "latest_checkpointed_iteration.txt").write_text("")
    assert CheckpointManager(tmp_path).resume_step == 10
