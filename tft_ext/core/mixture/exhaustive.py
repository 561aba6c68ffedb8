"""The best partition of a few components, by dynamic programming over their subsets."""

import functools

import numpy as np

from tft_ext.core.mixture.search import Objective

# The work grows as 3^n.
MAX_ATOMS = 12


def max_atoms(width: int) -> int:
    """How many atoms can be tried in every partition within milliseconds."""
    return min(MAX_ATOMS, ((1 << 20) // width**2).bit_length() - 1)


def best_partition(objective: Objective, atoms: np.ndarray, count: int) -> np.ndarray:
    """The shares (count, n) that minimize sum(weight * log det) and keep each of `atoms` whole.

    A subset of the atoms, which are shares themselves, is a bit mask.
    """
    size = len(atoms)
    members, pieces, rests, starts = _subsets(size)
    members = members.astype(np.float32) @ atoms.astype(np.float32) > 0
    groups, used = objective.table.pool(members)
    costs = np.full(2**size, np.inf)
    costs[used] = groups.weights * objective.log_dets(groups)
    # best[k][s] is the least cost of subset s in at most k + 1 groups.
    costs[0] = 0
    best, piece_costs = [costs], costs[pieces]
    for _ in range(count - 2):
        best.append(np.minimum.reduceat(piece_costs + best[-1][rests], starts[:-1]))
    left, chosen = 2**size - 1, []
    for table in best[: count - 1][::-1]:
        options = slice(starts[left], starts[left + 1])
        totals = piece_costs[options] + table[rests[options]]
        chosen.append(pieces[options][np.argmax(totals <= totals.min() + 1e-9)])
        left -= chosen[-1]
    return members[[*chosen, left]]


@functools.cache
def _subsets(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each subset's members, and its splits into a piece with its first member and a rest."""
    pieces = rests = np.zeros(1, np.intp)
    for bit in 1 << np.arange(size):
        begun = pieces > 0
        pieces, rests = (
            np.concatenate([pieces, pieces + bit, pieces[begun]]),
            np.concatenate([rests, rests, rests[begun] + bit]),
        )
    order = np.argsort(pieces + rests, kind="stable")
    starts = (pieces + rests)[order].searchsorted(np.arange(2**size + 1))
    members = (np.arange(2**size)[:, None] >> np.arange(size)) & 1 == 1
    return members, pieces[order], rests[order], starts
