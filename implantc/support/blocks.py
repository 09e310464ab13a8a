"""Long arrays are worked on a block of rows at a time, to keep temporaries small."""

from collections.abc import Iterator

BLOCK_VALUES = 1 << 20


def row_blocks(rows: int, columns: int, values: int = BLOCK_VALUES) -> Iterator[slice]:
    """Cut a matrix into blocks of at most so many values, or of one row if that has more."""
    step = max(1, values // max(1, columns))
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))
