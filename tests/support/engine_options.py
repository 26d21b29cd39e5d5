from metamod.training.engine_options import EngineOptions

CPU_ENGINE_OPTIONS = EngineOptions(
    device="cpu",
    engine="fsdp",
    zero_stage=2,
    share_prompt=True,
    precision="fp32",
    micro_batch_tokens=70,
    gradient_checkpointing=False,
    lora_rank=0,
    offload=False,
    thread_count=1,
)


def compute_sparse_reward(data_source, solution_str, ground_truth, extra_info):
    """Return rewards that differ even among a random model's decisions in round 0, and are equal in later rounds."""
    return len(solution_str) % 3 * (extra_info["round"] == 0)
