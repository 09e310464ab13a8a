"""The guard around the mutation tests sees each kind of fault that they look for."""

import os
import signal

import numpy as np
import pytest

from implantc.support.errors import InputError
from tests.mutation import MEMORY_BYTES, message_of, outcomes


def read_past_the_end(_):
    import numba

    numba.njit(lambda values: values[8])(np.zeros(4))


def refuse_odd(number):
    if number % 2:
        raise InputError("Odd.")


def test_refusals_are_counted():
    assert outcomes(refuse_odd, range(5)) == {"accepted": 3, "refused": 2}


@pytest.mark.parametrize(
    ("attempt", "seen"),
    [
        (read_past_the_end, "IndexError"),
        (lambda _: np.ones(MEMORY_BYTES, np.uint8), "MemoryError"),
        (lambda _: os.kill(os.getpid(), signal.SIGPROF), "SIGPROF"),
    ],
)
def test_a_fault_fails_the_test(attempt, seen):
    with pytest.raises(pytest.fail.Exception, match=seen):
        message_of(attempt, 0)
