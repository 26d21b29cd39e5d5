"""Adds dollar costs to turns as they are read, so that a cost follows its turn through every view and reordering."""

import dataclasses
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from itertools import chain

from msgspec.structs import asdict, replace

from metamod.records import Debate, PricedTurn, Recording, Turn
from metamod.settings import Settings
from metamod.settings.cost import CostSettings, Price
from metamod.utils.hashing import compute_digest


def price_turns(turns: Sequence[Turn], prices: Sequence[Price]) -> list[Turn]:
    """Return `turns` with their costs. `prices` has an entry for each debater, also for one that has no turn yet."""
    return [
        PricedTurn(**asdict(turn), cost=price.compute_cost(turn.input_tokens, turn.output_tokens))
        for turn, price in zip(turns, prices, strict=False)
    ]


def price_debate(debate: Debate, prices_by_model: dict[str, Price]) -> Debate:
    prices = [prices_by_model[model] for model in debate.debaters]
    return replace(debate, rounds=[price_turns(turns, prices) for turns in debate.rounds])


def price_recording(recording: Recording, models: Iterable[str], settings: CostSettings) -> Recording:
    """Return `recording` with `PricedTurn`s, or unchanged without prices. `models` names all of its debaters."""
    if settings.prices is None:
        return recording
    prices_by_model = {model: settings.get_price(model) for model in models}
    read_debates = partial(map, partial(price_debate, prices_by_model=prices_by_model), recording)
    return dataclasses.replace(recording, read=read_debates, price_digest=compute_digest(prices_by_model))


def compute_dollar_cost(turns: Iterable[Turn]) -> float | None:
    """Return None if `turns` were read without prices."""
    costs = [turn.cost for turn in turns if isinstance(turn, PricedTurn)]
    return sum(costs) if costs else None


def count_turn_tokens(turns: Iterable[Turn]) -> int:
    return sum(turn.input_tokens + turn.output_tokens for turn in turns)


def compute_turns_cost(turns: Collection[Turn]) -> float:
    """Return the cost that a policy trades against accuracy: dollars, or without prices thousands of tokens."""
    cost = compute_dollar_cost(turns)
    return count_turn_tokens(turns) / 1000 if cost is None else cost


def resolve_cost_weight(settings: Settings, training_recordings: Sequence[Recording]) -> float:
    """Return the number of correct answers that one unit of `compute_turns_cost` is worth.

    With prices and no `cost.value_per_answer`, `reward.price` applies to 1,000 tokens at their mean price in training.
    """
    if settings.cost.prices is None:
        return settings.reward.price
    if settings.cost.value_per_answer is not None:
        return 1 / settings.cost.value_per_answer
    token_count, cost = 0, 0.0
    for debate in chain.from_iterable(training_recordings):
        turns = list(chain.from_iterable(debate.rounds))
        token_count += count_turn_tokens(turns)
        cost += compute_turns_cost(turns)
    return settings.reward.price * token_count / 1000 / cost if cost else 0.0


def build_cost_key(settings: CostSettings, recordings: Sequence[Recording], *model_prices: object) -> dict[str, object]:
    """Return a stage key's entry for the prices of `recordings` and `model_prices`. Without prices, it is empty."""
    if settings.prices is None:
        return {}
    return {"cost": [settings.value_per_answer, [recording.price_digest for recording in recordings], *model_prices]}
