"""Colours the members of groups, so that no two in a group are alike.

Each pair of `groups` and `members` is one membership. A member that is in no group gets the colour -1.
"""

import itertools
from typing import Any

import numpy as np

from adgen.sparsity.graph import distinct

_MOST_NEIGHBOURS = 1024  # of one member, in the search by saturation
# It gives up after these rounds, and one more for each so many members that it has coloured.
_SPARE_ROUNDS, _MEMBERS_A_ROUND = 200, 16


def colours_for(groups: Any, members: Any, group_count: int, member_count: int) -> Any:
    fewest = _by_saturation(groups, members, group_count, member_count)
    return _in_order(groups, members, group_count, member_count) if fewest is None else fewest


def _table(owners: Any, items: Any, sizes: Any, filler: int) -> Any:
    """A row of items for each owner, filled up to one length, and a last row that holds only the filler."""
    order = np.argsort(owners, kind="stable")
    table = np.full((len(sizes) + 1, sizes.max()), filler)
    table[:-1][np.arange(sizes.max()) < sizes[:, None]] = items[order]
    return table


def _by_saturation(groups: Any, members: Any, group_count: int, member_count: int) -> Any:
    """No more colours than the largest group has members, or None if they are not found quickly.

    Each round colours all the members that have one colour left, or else the one that has fewest.
    """
    sizes, memberships = (
        np.bincount(groups, minlength=group_count),
        np.bincount(members, minlength=member_count),
    )
    count, most = int(sizes.max()), int(memberships.max())
    is_uneven = max(count * group_count, most * member_count) > 4 * len(groups)
    if is_uneven or count * most > _MOST_NEIGHBOURS:
        return None
    members_of = _table(groups, members, sizes, member_count)
    groups_of = _table(members, groups, memberships, group_count)
    colours, is_taken = np.full(member_count, -1), np.zeros((member_count + 1, count), bool)
    saturation = np.append(np.where(memberships, 0, -1), -1).astype(np.int16)  # -1 if it needs no colour
    crowding = np.bincount(groups, memberships[members], group_count) * (sizes == count)
    chosen = members_of[np.argmax(crowding)]  # the most constrained group, whose colours are a free choice
    is_taken[chosen] = ~np.eye(count, dtype=bool)
    rounds = min(_SPARE_ROUNDS, member_count / _MEMBERS_A_ROUND)
    while saturation[chosen[0]] >= 0:
        rounds += len(chosen) / _MEMBERS_A_ROUND - 1
        if rounds < 0 or saturation[chosen].max() == count:
            return None
        colours[chosen] = lowest_free = is_taken[chosen].argmin(axis=1)
        saturation[chosen] = -1
        neighbours = members_of.take(groups_of.take(chosen, 0), 0).reshape(len(chosen), -1)
        is_taken.ravel()[neighbours * count + lowest_free[:, None]] = True
        reached = distinct(neighbours[saturation.take(neighbours) >= 0])
        saturation[reached] = taken = is_taken.take(reached, 0).sum(axis=1)
        chosen = reached[taken >= count - 1]
        if not len(chosen):
            chosen = np.argmax(saturation, keepdims=True)
    # Two neighbours may have been left with the same colour in one round.
    return colours if np.bincount(groups * count + colours[members]).max() == 1 else None


def _in_order(groups: Any, members: Any, group_count: int, member_count: int) -> Any:
    """Each member takes the lowest colour that is free."""
    order = np.argsort(members, kind="stable")
    memberships = groups[order].tolist()
    ends = np.cumsum(np.bincount(members, minlength=member_count)).tolist()
    taken = [0] * group_count  # a bit for each colour
    colours = []
    for start, end in itertools.pairwise([0, *ends]):
        own, forbidden = memberships[start:end], 0
        for group in own:
            forbidden |= taken[group]
        lowest_free = ~forbidden & (forbidden + 1)
        for group in own:
            taken[group] |= lowest_free
        colours.append(lowest_free.bit_length() - 1 if own else -1)
    return np.array(colours, np.intp)
