"""Sizes past which input is refused. Each is well above real use; docs/limits.md lists them."""

from pathlib import Path

from implantc.support.errors import InputError

MAX_CHANNELS = 8_192
MAX_OUTPUTS = 1_024
MAX_BINS = 100_000_000
MAX_RECORDING_VALUES = 12_000_000_000  # bins x channels: ten hours of 1,024 channels at 4 ms fit
MAX_TENSOR_SIZE = 1_000_000  # elements of one vector in a graph
MAX_NODES = 20_000
MAX_WEIGHTS = 50_000_000
MAX_MODEL_BYTES = 500_000_000
# Sparse spike counts shrink up to a few hundred times in a file, and nothing but zeros 1,000 times.
MAX_EXPANSION = 800


def check_limit(what: str, value: float, limit: int, remedy: str) -> None:
    """Refuse `value` of `what` (a plural noun phrase) above `limit`."""
    if value > limit:
        raise InputError(f"{value:,.0f} {what} are past the limit of {limit:,}. {remedy}")


def small_file(path: Path, limit: int = MAX_MODEL_BYTES) -> Path:
    """The path of a file that is about to be read whole, unless it is too large for that."""
    check_limit(f"bytes in {path}", path.stat().st_size, limit, "Check that it is the right file.")
    return path
