"""A resident graph's ids, sorted once, so that ties can go to the smallest and a few are quick to find."""

import bisect
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tiermesh.wire.errors import InvalidInputError
from tiermesh.wire.id_order import order_key
from tiermesh.wire.ids import Ids, shown

# One search by halves takes as long as reading so many ids.
_IDS_A_SEARCH = 8192


class IdIndex:
    def __init__(self, ids: Ids) -> None:
        self.ids = ids
        #: The vertices from the smallest id up, and each vertex's place among them.
        self.order, self.places = ids.order(), np.empty(len(ids), np.uint32)
        self.places[self.order] = np.arange(len(ids), dtype=np.uint32)

    @property
    def size_bytes(self) -> int:
        return self.ids.size_bytes + self.order.nbytes + self.places.nbytes

    def check_distinct(self) -> None:
        import pyarrow.compute as pc

        ascending = self.ids.take(self.order).to_arrow()
        if (again := pc.index(pc.equal(ascending[1:], ascending[:-1]), True).as_py()) >= 0:
            raise InvalidInputError(f"more than one vertex has the id {shown(ascending[again].as_py())}")

    def vertices(self, wanted: Sequence[str], role: str) -> NDArray[np.int64]:
        """The vertex of each id. An error calls one that is missing by its `role`."""
        wanted = list(wanted)
        if len(wanted) * _IDS_A_SEARCH <= len(self.ids):
            found = np.array([self._search(text) for text in wanted], np.int64)
        else:
            found = self.ids.find(wanted)
        if len(missing := np.flatnonzero(found < 0)):
            more = f", nor are {len(missing) - 1:,} more" if len(missing) > 1 else ""
            raise InvalidInputError(f"the {role} {shown(wanted[missing[0]])} is not in the graph{more}")
        return found

    def _search(self, text: str) -> int:
        places = range(len(self.order) - 1)
        place = bisect.bisect_left(
            places, order_key(text), key=lambda at: order_key(self.ids[int(self.order[at])])
        )
        return int(self.order[place]) if self.ids[int(self.order[place])] == text else -1
