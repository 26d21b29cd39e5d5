"""The cascade: a debate whose opening replies come one at a time, with a decision after each.

Opening replies are independent, so a cascade needs no recording of its own: it is a way to replay any recording.
"""

import dataclasses
from collections.abc import Sequence

from msgspec.structs import replace

from metamod.errors import UserError
from metamod.records import Debate, Recording
from metamod.settings import DebateSettings
from metamod.utils.hashing import compute_digest


def select_members[Member](members: Sequence[Member], order: Sequence[int]) -> list[Member]:
    """Return `members` in `order`, which numbers them from 1. An empty `order` selects all of them."""
    if max(order, default=0) > len(members):
        raise UserError(
            f"debate.order has member {max(order)}, but the panel has {len(members)}: use numbers up to {len(members)}"
        )
    return [members[number - 1] for number in order] if order else list(members)


def limit_round_count(round_count: int, member_count: int, order: Sequence[int]) -> int:
    """Return 1 if `order` omits a member, since the later rounds of a recording quote every member."""
    return 1 if 0 < len(order) < member_count else round_count


def convert_to_cascade(debate: Debate, order: Sequence[int] = ()) -> Debate:
    round_count = limit_round_count(len(debate.rounds) + debate.skipped_rounds, len(debate.debaters), order)
    rounds = [select_members(turns, order) for turns in debate.rounds[:round_count]]
    return replace(
        debate,
        debaters=tuple(select_members(debate.debaters, order)),
        rounds=rounds,
        skipped_rounds=round_count - len(rounds) if rounds else 0,
        is_cascade=True,
    )


def apply_protocol(recording: Recording, settings: DebateSettings) -> Recording:
    """Return `recording` as a cascade with a digest of its own, or unchanged under any other protocol."""
    if not settings.is_cascade:
        return recording
    order = settings.order
    return dataclasses.replace(
        recording,
        digest=compute_digest(recording.digest, settings.protocol, order),
        read=lambda: (convert_to_cascade(debate, order) for debate in recording),
        max_round_counts={
            (task, tuple(select_members(debaters, order))): limit_round_count(round_count, len(debaters), order)
            for (task, debaters), round_count in recording.max_round_counts.items()
        },
        failed=[convert_to_cascade(debate, order) for debate in recording.failed],
    )
