"""How a chip reads its flash. docs/cores.md has the model, and how it compares with silicon."""

from typing import NamedTuple


class Flash(NamedTuple):
    wait_states: int = 0
    line_bytes: int = 8  # of one read; a power of two
    prefetch: bool = False  # whether the next line of code is read while this one runs
    cache_bytes: int = 0  # for code
    data_cache_bytes: int = 0

    @property
    def code_lines(self) -> int:
        """Both caches are direct-mapped. With none, there is still the line last read."""
        return max(self.cache_bytes // self.line_bytes, 1)

    @property
    def data_lines(self) -> int:
        """Rounded down to a power of two."""
        return 1 << max(self.data_cache_bytes // self.line_bytes, 1).bit_length() - 1

    def lines(self, start: int, end: int) -> range:
        return range(start // self.line_bytes, (end - 1) // self.line_bytes + 1)

    def wait_for_code(self, head_start: int) -> int:
        """The stall at a line that is not cached, after so many cycles in the line before it.

        A read takes one cycle more than the wait states, and that one is hidden at any clock.
        """
        return max(self.wait_states - self.prefetch * max(head_start - 1, 0), 0)


NO_WAITS = Flash()
