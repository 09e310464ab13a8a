"""Process-wide settings of torch, BLAS and malloc, changed for the length of one job."""

import ctypes
import functools
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import scipy.linalg  # noqa: F401 - loads the BLAS that numba calls, so that it is found
import torch
from threadpoolctl import ThreadpoolController

from implantc.support.errors import InputError

_thread_pools = functools.cache(ThreadpoolController)

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # options of glibc's mallopt
LARGEST_HEAP_BLOCK = 32 << 20  # where glibc's own threshold for mapping a block stops growing


def torch_device(name: str | torch.device) -> torch.device:
    """Return the named device, once it has been seen to compute."""
    try:
        device = torch.device(name.strip().lower() if isinstance(name, str) else name)
        torch.ones(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0].split(". ")[0].rstrip(".")
        raise InputError(
            f"Cannot train on the device {str(name)!r}: {reason}. "
            "Pass --device cpu, or a device that this torch can use, such as cuda:0."
        ) from error
    return device


@contextmanager
def seeded(seed: int, device: str | torch.device = "cpu") -> Iterator[None]:
    """Seed torch's generators for the CPU and the device, and restore them afterwards."""
    device = torch.device(device)
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type):
        torch.default_generator.manual_seed(seed)
        for each in accelerators:
            state = torch.Generator(each).manual_seed(seed).get_state()
            torch.get_device_module(each).set_rng_state(state, each)
        yield


@contextmanager
def one_thread() -> Iterator[None]:
    """Sums that threads share are rounded differently for each number of them."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with _thread_pools().limit(limits=1, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """glibc would return each batch's tensors to the system, and fault them in again for the next.

    On a thousand channels that is a third of the time. glibc cannot be told to adapt its thresholds
    again, so they are left at the largest values that it would have chosen.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_THRESHOLD, LARGEST_HEAP_BLOCK)
    libc.mallopt(M_TRIM_THRESHOLD, 1 << 30)
    try:
        yield
    finally:
        libc.mallopt(M_TRIM_THRESHOLD, 2 * LARGEST_HEAP_BLOCK)  # as glibc would pair them
        libc.malloc_trim(0)
