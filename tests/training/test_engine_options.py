from dataclasses import replace

import pytest

from metamod.errors import UserError
from support.engine_options import CPU_ENGINE_OPTIONS


@pytest.mark.parametrize(
    ("changes", "hint"),
    [({"engine": "deepspeed", "lora_rank": 8}, "train.engine=fsdp"), ({"deepspeed": {"a": 1}}, "engine=deepspeed")],
)
def test_incompatible_options_are_rejected(changes, hint):
    with pytest.raises(UserError, match=hint):
        replace(CPU_ENGINE_OPTIONS, **changes)
