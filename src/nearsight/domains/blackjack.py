"""Blackjack from an infinite deck, with hit and stick only."""

from collections import defaultdict
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from nearsight.core.errors import InputError
from nearsight.core.model import Model

_ACE, _DEALER_STANDS, _BEST = 1, 17, 21
_CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(_ACE, 11)}


class _Hand(NamedTuple):
    """A soft hand counts an ace as 11. A natural is 21 in the first two cards."""

    natural: bool = False
    soft: bool = False
    total: int = 0

    def plus(self, card: int) -> "_Hand":
        low = self.total - 10 * self.soft + card
        soft = (self.soft or card == _ACE) and low + 10 <= _BEST
        return _Hand(soft=soft, total=low + 10 * soft)

    def __str__(self) -> str:
        return "natural" if self.natural else f"{'soft' if self.soft else 'hard'} {self.total}"


def blackjack(*, natural_wins: bool = True) -> Model:
    """Play one hand for a reward of 1, 0 or -1. The discount is 1.

    States read like "hard 16 vs 10", "soft 18 vs A" and "natural vs 5": the player's hand, then
    the dealer's open card. The actions are "stick" and "hit". The dealer stands on any 17.

    Parameters
    ----------
    natural_wins
        Whether 21 in the first two cards wins unless the dealer has the same. If not, it is an
        ordinary soft 21.
    """
    if natural_wins not in (True, False):
        raise InputError(f"natural_wins must be true or false, got {natural_wins!r}")
    dealt = _first_hands(natural_wins)
    hands = sorted({*dealt, _Hand(total=_BEST), _Hand(soft=True, total=_BEST)})
    position = {state: index for index, state in enumerate(product(hands, _CARDS))}
    n_states = len(position)
    moves = np.zeros((n_states, 2, n_states))
    rewards, endings = np.zeros((n_states, 2)), np.tile([1.0, 0.0], (n_states, 1))
    for (hand, shown), state in position.items():
        rewards[state, 0] = _stick_reward(hand, shown)
        for card, chance in _CARDS.items():
            if hand.plus(card).total > _BEST:
                rewards[state, 1] -= chance
                endings[state, 1] += chance
            else:
                moves[state, 1, position[hand.plus(card), shown]] += chance
    return Model(
        states=np.array(
            [f"{hand} vs {'A' if up == _ACE else up}" for hand, up in position], object
        ),
        actions=np.array(["stick", "hit"], object),
        start=np.array([dealt.get(hand, 0.0) * _CARDS[shown] for hand, shown in position]),
        transitions=csr_array(moves.reshape(-1, n_states)),
        rewards=rewards.ravel(),
        endings=np.where(moves.any(axis=2), endings, 1.0).ravel(),
        first_row=2 * np.arange(n_states + 1),
        row_actions=np.tile(np.arange(2, dtype=np.int32), n_states),
        discount=1.0,
    )


def _first_hands(natural_wins: bool) -> dict[_Hand, float]:
    probabilities: dict[_Hand, float] = defaultdict(float)
    for first, second in product(_CARDS, repeat=2):
        hand = _Hand().plus(first).plus(second)
        hand = hand._replace(natural=natural_wins and hand.total == _BEST)
        probabilities[hand] += _CARDS[first] * _CARDS[second]
    return probabilities


def _stick_reward(hand: _Hand, shown: int) -> float:
    dealer = _Hand().plus(shown)
    if hand.natural:
        return sum(chance for card, chance in _CARDS.items() if dealer.plus(card).total != _BEST)
    return _showdown(hand.total, dealer)


@cache
def _showdown(total: int, dealer: _Hand) -> float:
    """Return the expected reward of `total` once the dealer has finished drawing."""
    if dealer.total > _BEST:
        return 1.0
    if dealer.total >= _DEALER_STANDS:
        return float(np.sign(total - dealer.total))
    return sum(chance * _showdown(total, dealer.plus(card)) for card, chance in _CARDS.items())
