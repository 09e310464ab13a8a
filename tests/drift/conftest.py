"""One trained decoder and its build, on synthetic reaches whose later part the tests change."""

import pytest

import implantc

CHANNELS, BIN_MS, FIRST_DAY_BINS = 48, 50.0, 6000


@pytest.fixture(scope="package")
def reaches():
    return implantc.synthetic_reaching(3, 600, CHANNELS, BIN_MS)


@pytest.fixture(scope="package")
def first_day(reaches):
    return reaches.part(0, FIRST_DAY_BINS)


@pytest.fixture(scope="package")
def later(reaches):
    return reaches.part(FIRST_DAY_BINS, reaches.bins)


@pytest.fixture(scope="package")
def build(first_day):
    return implantc.compile(implantc.train(first_day, effort=0.15), first_day)
