import pytest

from metamod.errors import UserError
from metamod.settings.load import load_settings
from metamod.training.hardware import Hardware, read_model_dimensions
from metamod.training.heldout import uses_spare_device
from metamod.training.plan import make_plan
from support.training import A100_BYTES, LLAMA_8B, QWEN_7B, SMOL, build_gpu_cluster

LAPTOP = Hardware((4,), has_gpu=False, memory_bytes=16 * 2**30, has_bf16=False, core_count=4)


def build_plan(hardware, *overrides, dimensions=QWEN_7B):
    return make_plan(load_settings(overrides), dimensions, hardware)


@pytest.mark.parametrize("dimensions", [QWEN_7B, LLAMA_8B])
def test_one_48_gb_gpu_uses_lora_and_leaves_memory_for_vllm(dimensions):
    plan = build_plan(build_gpu_cluster(1, memory_bytes=48e9), dimensions=dimensions)
    assert (plan.rank_count, plan.engine.lora_rank, plan.engine.precision, plan.rollout) == (1, 32, "bf16", "vllm")
    weight_bytes = 2 * dimensions.parameter_count
    assert weight_bytes + 3e9 < plan.rollout_memory_fraction * 48e9 < 48e9 - weight_bytes


@pytest.mark.parametrize("gpu_counts", [(8,), (8, 8), (4, 4, 4, 4)])
def test_many_gpus_train_all_weights(gpu_counts):
    plan = build_plan(build_gpu_cluster(*gpu_counts))
    assert (plan.node_count, plan.ranks_per_node, plan.engine.lora_rank) == (len(gpu_counts), gpu_counts[0], 0)


def test_model_larger_than_one_gpu_uses_tensor_parallel_rollout():
    large = QWEN_7B._replace(
        parameter_count=72e9, layer_count=80, hidden_size=8192, intermediate_size=29568, head_count=64
    )
    plan = build_plan(build_gpu_cluster(8, 8, 8, 8), dimensions=large)
    assert 2 * large.parameter_count / plan.tensor_parallel < plan.rollout_memory_fraction * A100_BYTES


def test_gpus_that_do_not_divide_batch_are_spare():
    settings = load_settings([])
    six_gpus, eight_gpus = build_plan(build_gpu_cluster(6)), build_plan(build_gpu_cluster(8))
    assert (six_gpus.rank_count, six_gpus.spare_gpu_count, uses_spare_device(settings, six_gpus)) == (4, 2, True)
    assert (eight_gpus.rank_count, uses_spare_device(settings, eight_gpus)) == (8, False)
    with pytest.raises(UserError, match="training on 8 leaves 0"):
        uses_spare_device(load_settings(["train.heldout.spare_device=true"]), eight_gpus)


def test_uneven_nodes_give_the_largest_even_layout():
    plan = build_plan(build_gpu_cluster(8, 2, 8))
    assert (plan.node_count, plan.ranks_per_node, plan.spare_gpu_count) == (2, 8, 2)


def test_cpu_uses_one_rank_with_all_cores():
    plan = build_plan(LAPTOP, "preset=demo", dimensions=SMOL)
    assert (plan.rank_count, plan.engine.thread_count, plan.engine.lora_rank, plan.rollout) == (1, 4, 0, "transformers")


@pytest.mark.parametrize(
    ("hardware", "overrides", "message"),
    [
        (
            build_gpu_cluster(1, memory_bytes=48e9),
            ["train.lora.enabled=false"],
            r"30\.5 weights \+ 91\.4 gradients and Adam .* of 43\.2",
        ),
        (
            build_gpu_cluster(1, memory_bytes=48e9),
            ["train.engine=deepspeed", "train.offload=false"],
            "set train.engine=fsdp train.lora.enabled=true",
        ),
        (build_gpu_cluster(1, memory_bytes=16e9), [], "LoRA of rank 32 .* use more GPUs"),
        (LAPTOP, [], "use GPUs, or choose a smaller moderator.model"),
        (build_gpu_cluster(8), ["train.ranks=16"], r"nodes with \[8\] GPUs: set it to 8"),
        (build_gpu_cluster(8), ["train.ranks=7"], "set train.batch=70"),
        (build_gpu_cluster(8), ["moderator.max_prompt_tokens=32700"], "32,700 .*=128 exceed the context"),
        (
            build_gpu_cluster(8),
            ["train.engine=deepspeed", "train.lora.enabled=true"],
            "LoRA does not work with DeepSpeed",
        ),
    ],
)
def test_infeasible_plan_is_rejected_with_its_numbers(hardware, overrides, message):
    with pytest.raises(UserError, match=message):
        build_plan(hardware, *overrides)


@pytest.mark.slow
def test_model_dimensions_are_read_without_weights(tmp_path):
    from transformers import Qwen2Config

    sizes = {"hidden_size": 3584, "intermediate_size": 18944, "num_attention_heads": 28, "num_key_value_heads": 4}
    Qwen2Config(vocab_size=152064, num_hidden_layers=28, **sizes).save_pretrained(tmp_path)
    assert read_model_dimensions(str(tmp_path), None) == QWEN_7B
