"""SYNTHETIC debates, written by a seeded program, in which the best stopping policy is known.

Three debaters answer a question that cannot be worked out, over three rounds. Each debate is of one of these types:

    settled  all agree from the start, correctly with probability 0.9, and nothing changes
    stuck    they split two to one, the majority correct with probability 0.8, and nothing changes
    slow     they split two to one, the majority incorrect and the third correct with probability 0.5, until all
             switch to the gold answer in round 1 or round 2

Only the wording distinguishes a slow debate from a stuck one, so the best policy continues exactly while the debaters
use a CHECKING phrase. One has often given the gold answer by then, so η_t and the continuation value disagree.
"""

import random

from metamod.moderator.policies import CONTINUE, decide_by_vote, mark_final_round
from metamod.records import Debate, Turn

TYPE_PROBABILITIES = {"settled": 0.2, "stuck": 0.35, "slow": 0.45}
CHECKING = ("Not sure, maybe {}. I need more time.", "I need more time. Perhaps {}.", "Not done yet, so far {}.")
DONE = ("I am sure it is {}.", "My final answer is {}.", "It is {}, and I will not change.")
TURN_TOKENS = 1000  # three turns make a round, which at PRICE costs 0.15 of a correct answer
PRICE = 0.05


def generate_debates(split, count):
    return [_generate_debate(f"{split}-{number}") for number in range(count)]


def decide_optimally(state):
    is_checking = any(state.rounds[-1][0].text.startswith(phrase.partition("{")[0]) for phrase in CHECKING)
    return CONTINUE if is_checking and not state.last else decide_by_vote(mark_final_round(state), seed=0)


def _generate_debate(name):
    rng = random.Random(name)
    gold, wrong, other = map(str, rng.sample(range(1, 10), 3))
    (kind,) = rng.choices(list(TYPE_PROBABILITIES), list(TYPE_PROBABILITIES.values()))
    if kind == "settled":
        rounds = [([gold if rng.random() < 0.9 else wrong] * 3, DONE)] * 3
    elif kind == "stuck":
        rounds = [([gold, gold, wrong] if rng.random() < 0.8 else [wrong, wrong, gold], DONE)] * 3
    else:
        switch_round = rng.choice((1, 1, 2))
        rounds = [([wrong, wrong, rng.choice((gold, other))], CHECKING)] * switch_round
        rounds += [([gold] * 3, DONE)] * (3 - switch_round)
    turns = [
        [Turn(rng.choice(phrases).format(answer), answer, TURN_TOKENS - 10, 10) for answer in rng.sample(answers, 3)]
        for answers, phrases in rounds
    ]
    text = f"Which digit opens safe {name}?"
    return Debate(
        id=name, task="synthetic", kind="number", text=text, gold=gold, debaters=("synthetic",) * 3, rounds=turns
    )
