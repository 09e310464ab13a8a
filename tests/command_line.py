"""Runs the command line in this process."""

import contextlib
import io
from typing import NamedTuple
from unittest import mock

import pytest

from implantc.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


def implantc_command(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch("sys.argv", ["implantc", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return Result(ended.value.code or 0, out.getvalue(), err.getvalue())


def succeeds(*arguments):
    result = implantc_command(*arguments)
    assert result.status == 0, result.err + result.out
    return result


def refusal(*arguments):
    """The one message of a command that ends with the status for bad input."""
    result = implantc_command(*arguments)
    assert result.status == 2, result.err + result.out
    assert result.err.count("error: ") == 1, result.err
    return result.err[result.err.index("error: ") :]
