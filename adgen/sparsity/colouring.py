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


class _Saturation:
    """A colouring in progress, which knows the colours that each member's neighbours have taken."""

    def __init__(self, members_of: Any, groups_of: Any, is_member: Any) -> None:
        self.count = members_of.shape[1]
        self.places_of, self.groups_of = members_of * self.count, groups_of
        self.colours = np.full(len(is_member), -1)
        # The last row is for the filler. One that needs no colour counts as having lost them all.
        self.is_free = np.repeat(np.append(is_member, False), self.count).reshape(-1, self.count)
        self.lost = np.where(is_member, 0, -1).astype(np.int16)  # how many; -1 if it needs no colour

    def assign(self, chosen: Any, colours: Any) -> Any:
        """Gives the members that this leaves with one colour or none."""
        self.colours[chosen], self.lost[chosen], self.is_free[chosen] = colours, -1, False
        places = self.places_of.take(self.groups_of.take(chosen, 0), 0).reshape(len(chosen), -1)
        places += colours[:, None]
        is_free = self.is_free.ravel()
        places = distinct(places[is_free.take(places)])
        is_free[places] = False
        reached = places // self.count
        np.add.at(self.lost, reached, np.int16(1))
        return distinct(reached[self.lost.take(reached) >= self.count - 1])

    def complete(self, first_group: Any) -> bool:
        """Each round colours all the members that have one colour left, or else the one that has fewest."""
        chosen = self.assign(first_group, np.arange(self.count))
        rounds = min(_SPARE_ROUNDS, len(self.colours) / _MEMBERS_A_ROUND)
        while rounds >= 0:
            chosen = chosen if len(chosen) else np.argmax(self.lost, keepdims=True)
            most_lost = self.lost.take(chosen).max()
            if most_lost in (-1, self.count):
                return bool(most_lost == -1)
            rounds += len(chosen) / _MEMBERS_A_ROUND - 1
            chosen = self.assign(chosen, self.is_free.take(chosen, 0).argmax(axis=1))
        return False


def _by_saturation(groups: Any, members: Any, group_count: int, member_count: int) -> Any:
    """No more colours than the largest group has members, or None if they are not found quickly."""
    sizes = np.bincount(groups, minlength=group_count)
    memberships = np.bincount(members, minlength=member_count)
    count, most = int(sizes.max()), int(memberships.max())
    is_uneven = max(count * group_count, most * member_count) > 4 * len(groups)
    if is_uneven or count * most > _MOST_NEIGHBOURS:
        return None
    members_of = _table(groups, members, sizes, member_count)
    search = _Saturation(members_of, _table(members, groups, memberships, group_count), memberships > 0)
    # One group's colours are a free choice. They force most of the others if it has many neighbours.
    crowding = np.bincount(groups, memberships[members], group_count) * (sizes == count)
    starts = np.flatnonzero(crowding == crowding.max())
    if not search.complete(members_of[starts[len(starts) // 2]]):
        return None
    # Two neighbours may have been left with the same colour in one round.
    return search.colours if np.bincount(groups * count + search.colours[members]).max() == 1 else None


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
