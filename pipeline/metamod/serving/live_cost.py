"""Prices a live debate from its transcript, so that a stored answer follows the current price file."""

from msgspec.structs import replace

from metamod.debate.pricing import compute_turns_cost, price_turns
from metamod.serving.live_debate import LiveDebate, LiveResult, LiveRound


def add_cost(result: LiveResult, debate: LiveDebate) -> LiveResult:
    """Return `result` with its cost, or unchanged without prices."""
    if debate.debater_prices is None:
        return result
    turns = [
        turn for live_round in result.transcript for turn in price_turns(live_round.replies, debate.debater_prices)
    ]
    moderator_cost = sum(_compute_moderator_cost(live_round, debate) for live_round in result.transcript)
    return replace(result, cost=compute_turns_cost(turns) + moderator_cost, moderator_cost=moderator_cost)


def _compute_moderator_cost(live_round: LiveRound, debate: LiveDebate) -> float:
    """Without `tokens_by_model`, all tokens have the price of the most expensive decision model."""
    prices = {name: model.price for name, model in debate.decision_models.items() if model.price}
    if live_round.tokens_by_model:
        return sum(prices[name].compute_cost(*token_counts) for name, *token_counts in live_round.tokens_by_model)
    input_tokens, output_tokens = live_round.moderator_input_tokens, live_round.moderator_output_tokens
    return max((price.compute_cost(input_tokens, output_tokens) for price in prices.values()), default=0.0)
