"""Numbered places that are shared by key, and reused least recently used first."""

from collections import OrderedDict
from collections.abc import Hashable


class Pool:
    """KV pages and the expert bank's rows are both such a pool. Place 0 is never handed out."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._users = [0] * (size + 1)
        self._free = OrderedDict.fromkeys(range(1, size + 1))
        self._places: dict[Hashable, int] = {}
        self._keys: dict[int, Hashable] = {}

    @property
    def free(self) -> int:
        return len(self._free)

    def take(self) -> int:
        """A free place. Whatever it held is forgotten."""
        place, _ = self._free.popitem(last=False)
        if place in self._keys:
            del self._places[self._keys.pop(place)]
        self._users[place] = 1
        return place

    def label(self, place: int, key: Hashable) -> None:
        """Lets others share what `place` holds, also after it has been released."""
        if key not in self._places:
            self._places[key], self._keys[place] = place, key

    def share(self, key: Hashable) -> int | None:
        place = self._places.get(key)
        if place is not None:
            self._free.pop(place, None)
            self._users[place] += 1
        return place

    def release(self, place: int) -> None:
        self._users[place] -= 1
        if not self._users[place]:
            self._free[place] = None
            if place not in self._keys:
                # Used again first, which spares the cache and keeps untouched memory untouched.
                self._free.move_to_end(place, last=False)
