"""Unique, readable names for tensors."""

from collections import Counter
from collections.abc import Iterable


class Names:
    """Hands out each wanted name once, and numbered variants of it after that."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._repeats: Counter[str] = Counter()

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._repeats[wanted] += 1
            name = f"{wanted}_{self._repeats[wanted] + 1}"
        self._taken.add(name)
        return name
