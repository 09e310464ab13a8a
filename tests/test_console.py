"""Long work shows progress in a log too, and quick work is silent."""

import time

from implantc.support import console


def test_a_log_gets_a_line_for_nested_work(capsys, monkeypatch):
    monkeypatch.setattr(console, "FIRST_LINE_SECONDS", 0.01)
    with console.progress("Reading [day1]"), console.progress("Binning", 8) as advance:
        advance(2)
        capsys.readouterr()
        log = ""
        while log.count("\n") < 2:  # the first may have been composed before the advance
            time.sleep(0.005)
            log += capsys.readouterr().err
    assert log.endswith("Reading [day1]: Binning (25 %) ...\n")


def test_quick_work_prints_nothing(capsys):
    with console.progress("Reading", 1) as advance:
        advance(1)
    assert capsys.readouterr() == ("", "")
