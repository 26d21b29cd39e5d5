"""Detection of CPU capabilities."""


def has_native_bfloat16() -> bool:
    import torch

    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
