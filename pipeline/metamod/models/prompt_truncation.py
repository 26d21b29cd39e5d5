"""Detection of a server that truncates long prompts without an error, as Ollama does.

The only evidence is `prompt_tokens`, and a low count may also come from a prompt cache or an efficient tokenizer. So a
suspicious count is verified: the prompt is sent again behind padding, and only a truncated count stays the same.
"""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable

from metamod.models.base import HEALTH_CHECK, ContextLengthError, PromptTruncatedError
from metamod.settings.models import ModelSettings

_MIN_LIMIT = 128  # tokens; no server has a smaller context
_CONTEXT_STEP = 1024  # context lengths, and the halves to which Ollama truncates, are near multiples of this
_CONTEXT_MARGIN = 4
_MAX_BYTES_PER_TOKEN = 7.0  # English takes about 4.5
_SIZE_MARGIN = 1.25
_PADDING_TOKENS = 64  # a lower bound for any tokenizer
_PADDING_WORDS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_TOLERANCE = _PADDING_TOKENS // 2
_logger = logging.getLogger(__name__)


class TruncationDetector:
    def __init__(self, spec: ModelSettings, request_token_count: Callable[[str], Awaitable[int]]) -> None:
        """`request_token_count` sends a prompt to the server, and returns its `prompt_tokens` or 0."""
        self._spec, self._request_token_count = spec, request_token_count
        self._max_bytes_per_token = _MAX_BYTES_PER_TOKEN
        self._max_count = self._size_at_max_count = 0
        self._verified_sizes: dict[int, int] = {}  # by token count, the bytes of a prompt that was not truncated
        self._limits: set[int] = set()  # token counts that truncated prompts had
        self._is_count_constant = False
        self._lock = asyncio.Lock()

    async def check_prompt(self, prompt: str, token_count: int) -> None:
        """Raise `PromptTruncatedError` if the `token_count` that the server reported covers only part of `prompt`."""
        size = len(prompt.encode())
        if self._needs_verification(size, token_count):
            async with self._lock:
                if self._needs_verification(size, token_count):
                    await self._verify_count(prompt, size, token_count)
        if token_count in self._limits:
            raise PromptTruncatedError(self._describe_limit(token_count))
        if token_count > self._max_count:
            self._max_count, self._size_at_max_count = token_count, size

    def _needs_verification(self, size: int, count: int) -> bool:
        if self._is_count_constant or count in self._limits or not _MIN_LIMIT <= count < size:
            return False
        if size <= _SIZE_MARGIN * self._verified_sizes.get(count, 0):
            return False
        is_low = size > self._max_bytes_per_token * count
        is_context_length = (count + _CONTEXT_MARGIN) % _CONTEXT_STEP <= 2 * _CONTEXT_MARGIN
        is_plateau = count == self._max_count and abs(size - self._size_at_max_count) > _TOLERANCE
        return is_low or is_context_length or is_plateau

    async def _verify_count(self, prompt: str, size: int, count: int) -> None:
        # The padding comes first and differs between prompts, so that no prefix cache applies.
        padding = " ".join(random.Random(prompt).choices(_PADDING_WORDS, k=_PADDING_TOKENS))
        try:
            padded_count = await self._request_token_count(f"{padding}\n\n{prompt}")
        except ContextLengthError:  # this server reports an overflow
            padded_count = 0
        if abs(padded_count - count) > _TOLERANCE:
            self._verified_sizes[count] = size
            self._max_bytes_per_token = max(self._max_bytes_per_token, _SIZE_MARGIN * size / count)
        elif await self._request_token_count(HEALTH_CHECK.prompt) == count:
            self._is_count_constant = True
        else:
            if not self._limits:
                _logger.warning(f"{self._describe_limit(count)}. Replies to truncated prompts are discarded.")
            self._limits.add(count)

    def _describe_limit(self, count: int) -> str:
        spec = self._spec
        hint = "raise its context length (OLLAMA_CONTEXT_LENGTH for Ollama)"
        if spec.section == "moderator":
            hint += ", or lower moderator.max_prompt_tokens"
        return f"the server of {spec.model} truncates long prompts to {count:,} tokens: {hint}"
