"""Choosing each line's orientation. Its four *turns* each start at another of its corners.

Directions are complex numbers here, and a choice of turns is an (n, 4) mask.
"""

from collections.abc import Callable

import numpy as np

from triton_python_model.ops.quads import oriented_corners
from triton_python_model.presets.kit import Array

# Aspect ratios. A region below _SHORT has no clear axis. Few single characters reach _WORD, and
# none reaches _LONG.
_SHORT, _WORD, _LONG = 1.5, 2, 3
_HEAD = 8  # The length of what the direction network sees of a line.
_FAIR, _SURE = 0.75, 0.9  # Scores of a reading.
_NEIGHBOURS = 0.3  # What their agreement adds to the score of a word as long as it is thick.
_UPRIGHT = 0.02  # The vote of the picture itself. That of a word beside a line is about 1.
_VOTERS = 500  # Only the surest lines vote, or the work would grow with the square of the lines.


def choose(
    corners: Array,
    upside_down: Callable[[Array], Array],
    read: Callable[[Array, bool], tuple[Array, Array]],
) -> tuple[Array, Array, Array]:
    """Return the mask of each line's best turn, and its text and score.

    Given a mask, `upside_down` returns the direction network's probabilities, and `read` the texts
    and scores. `read` is also told whether these turns are unlikely. A line is read in its
    likeliest turn and, unless that is clear, in the others. Its scores and its neighbours then
    decide.
    """
    proportions = _proportions_of(corners)
    length, possible = proportions.max(axis=1, keepdims=True), proportions > 1 / _LONG
    texts, (scores, hints) = np.full(possible.shape, "", object), np.zeros((2, *possible.shape))
    along = _only(proportions[:, :2] > _SHORT)
    hints[along] = 1 - upside_down(along)
    hints += np.roll(along - hints, 2, axis=1)
    votes = hints * _weight_of(length)
    agreement = _agreement(corners, votes)
    first = _only(np.where(possible, agreement + 2 * votes, -np.inf))
    texts[first], scores[first] = read(first, False)

    is_sure = (scores > _SURE) & (agreement > 0.4) & ((hints > 0.5) | (length < _WORD))
    is_sure[:, 1:] &= length > _LONG  # "99" also reads upside down, so a short line is unsure.
    has_axis = _are_words(texts, scores, _SURE).any(axis=1, keepdims=True) & (length > _SHORT)
    others = np.where(has_axis, np.roll(first, 2, axis=1), possible & ~first)
    others[is_sure.any(axis=1)] = False
    texts[others], scores[others] = read(others, True)

    # The votes of 99 and 66 cancel out. The longer a word, the more its own readings say.
    are_words = _are_words(texts, scores, _FAIR)
    agreement = _agreement(corners, are_words * np.minimum(length - 1, 4))
    late = possible & ~(first | others) & (agreement > _FAIR)  # The first votes were wrong.
    texts[late], scores[late] = read(late, True)
    trust = np.where(are_words.any(axis=1, keepdims=True), _NEIGHBOURS, 1) / length
    merit = scores + trust * agreement + _NEIGHBOURS / 2 * _are_words(texts, scores, _SURE)
    best = _only(np.where(first | others | late, merit, -np.inf))
    return best, texts[best], scores[best]


def squared_up(corners: Array) -> Array:
    """Align short regions with their neighbours. The rectangle around a "7" may have any angle."""
    length = length_of(corners)
    slants = np.exp(4j * np.angle(sides_of(corners)[:, 0]))  # The same for all four turns.
    wanted = _from_neighbours(corners, slants * _weight_of(length))
    angles, centres = np.angle(wanted) / 4, corners.mean(axis=1)
    level = ((corners - centres[:, None]) @ [1, 1j]) * np.exp(-1j * angles)[:, None]
    sizes = np.ptp([level.real, level.imag], axis=2).T
    sizes = np.minimum(sizes, 1.1 * (length * thickness_of(corners))[:, None])
    is_askew = (length < _SHORT) & (np.abs(np.angle(slants * wanted.conj())) > 0.1)
    squared = oriented_corners(np.column_stack([centres, sizes, angles]))
    return np.where(is_askew[:, None, None], squared, corners)


def all_four(corners: Array) -> Array:
    """Return (n, turn, 4, 2) corners from (n, 4, 2)."""
    return np.stack([np.roll(corners, -turn, axis=1) for turn in range(4)], axis=1)


def sides_of(corners: Array) -> Array:
    """Return the top side of each line in each turn."""
    sides: Array = (np.roll(corners, -1, axis=1) - corners) @ [1, 1j]
    return sides


def thickness_of(corners: Array) -> Array:
    thickness: Array = np.abs(sides_of(corners)).min(axis=1)
    return thickness


def length_of(corners: Array) -> Array:
    """Return each line's length, in units of its thickness."""
    length: Array = _proportions_of(corners).max(axis=1)
    return length


def heads_of(corners: Array) -> Array:
    """Return the start of each line. A whole long line is a blur to the direction network."""
    starts = corners[:, [0, 0, 3, 3]]
    heads: Array = (
        starts + (corners - starts) * np.fmin(_HEAD / length_of(corners), 1)[:, None, None]
    )
    return heads


def are_short(corners: Array) -> Array:
    return length_of(corners) < _SHORT


def _proportions_of(corners: Array) -> Array:
    """For each line and turn, the width over the height."""
    lengths = np.abs(sides_of(corners))
    proportions: Array = lengths / np.roll(lengths, 1, axis=1)
    return proportions


def _weight_of(length: Array) -> Array:
    """Return how strongly a region's shape indicates its direction."""
    weights: Array = np.clip(length - _WORD, 0, 4)
    return weights


def _are_words(texts: Array, scores: Array, least: float) -> Array:
    """The recogniser reads a single character in any turn, so only more show a direction."""
    are_words: Array = (np.char.str_len(texts.astype(str)) > 1) & (scores > least)
    return are_words


def _only(merit: Array) -> Array:
    """The mask of each line's first turn of the highest merit."""
    mask: Array = merit.argmax(axis=1)[:, None] == np.arange(4)
    return mask


def _agreement(corners: Array, votes: Array) -> Array:
    """Return how well each turn agrees with the other lines' `votes`, from -1 to 1."""
    ways = np.exp(1j * np.angle(sides_of(corners)))
    wanted = _from_neighbours(corners, (votes * ways).sum(axis=1))[:, None]
    cosines: Array = (ways.conj() * wanted).real / (np.abs(wanted) + _UPRIGHT)
    return cosines


def _from_neighbours(corners: Array, votes: Array) -> Array:
    """Sum the other lines' votes at each line. A vote halves at three thicknesses' distance."""
    voters = np.argsort(-np.abs(votes))[:_VOTERS]
    centres = corners.mean(axis=1) @ [1, 1j]
    distances = np.abs(centres[:, None] - centres[voters]) / (3 * thickness_of(corners)[voters])
    distances[voters, np.arange(len(voters))] = np.inf
    sums: Array = (1 / (1 + distances**2)) @ votes[voters] + _UPRIGHT
    return sums
