"""The dataset stage's Parquet rows, as verl's trainer reads them."""

from typing import Any

import pyarrow.compute as compute
import pyarrow.parquet as parquet
import torch
from omegaconf import DictConfig
from torch.utils.data import Dataset

from metamod.errors import UserError
from metamod.models.tokenizer import ChatTokenizer

StateRow = dict[str, Any]
_CHECKED_PROMPT_COUNT = 32  # the longest prompts are encoded at start-up, so that an overflow does not occur mid-run


class StateDataset(Dataset[StateRow]):
    """Replaces verl's dataset, whose `datasets.load_dataset` reports to a download counter and reads paths as globs."""

    def __init__(self, data_files: str, tokenizer: Any, config: DictConfig, max_samples: int = -1, **_: object) -> None:
        rows = parquet.ParquetFile(data_files).read()
        self._rows = rows[:max_samples] if max_samples > 0 else rows
        self._tokenizer, self._config = tokenizer, config
        lengths = compute.struct_field(self._rows["extra_info"], "prompt_tokens")
        for index in compute.top_k_unstable(lengths, _CHECKED_PROMPT_COUNT).to_pylist():
            self.encode_state(self[index])

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> StateRow:
        row: StateRow = self._rows.slice(index, 1).to_pylist()[0]
        # verl infers the batch size from tensor columns, so at least one is required.
        row["index"], row["raw_prompt"] = torch.tensor(index), row.pop("prompt")
        return row

    def encode_state(self, row: StateRow) -> list[int]:
        prompt = row["raw_prompt"][0]["content"]
        return encode_prompt(self._tokenizer, prompt, self._config.max_prompt_length, self._config.thinking)


def encode_prompt(tokenizer: Any, prompt: str, max_tokens: int, thinking: bool | None) -> list[int]:
    """Return the token ids of `prompt`. Raise above `max_tokens`, where verl would truncate the question."""
    token_ids = ChatTokenizer(tokenizer).encode(prompt, thinking)
    if len(token_ids) > max_tokens:
        raise UserError(
            f"a state has {len(token_ids):,} tokens, but verl's prompt length is {max_tokens:,}: "
            "set it and the tokenizer with moderator.max_prompt_tokens and moderator.model, not with train.verl"
        )
    return token_ids
