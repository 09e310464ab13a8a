"""Real processes: stopped, short of disk, or running side by side."""

import resource
import shutil
import signal
import subprocess
import sys

import pytest

import implantc

# Sends itself a signal when the new build is half written.
STOPPED = """
import signal, sys
from implantc.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
def stop(event, arguments):
    if event == "open" and str(arguments[0]).endswith("new/decoder.int.onnx"):
        signal.raise_signal({number})
sys.addaudithook(stop)
main()
"""


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def compiling(built, recording_file):
    def start(folder, *options, program=("-m", "implantc"), **keywords):
        arguments = ["compile", built, "--calibrate", recording_file, "-o", folder, *options]
        command = [sys.executable, *program, *map(str, arguments)]
        return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **keywords)

    return start


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_a_stopped_build_leaves_the_earlier_one(built, compiling, tmp_path, number, status):
    folder = shutil.copytree(built, tmp_path / "out")
    before = snapshot(folder)
    process = compiling(folder, "--name", "arm", program=("-c", STOPPED.format(number=int(number))))
    assert "Traceback" not in process.communicate()[1] and process.returncode == status
    assert snapshot(folder) == before
    assert number == signal.SIGKILL or list(tmp_path.iterdir()) == [folder]


def test_a_build_that_runs_out_of_space_leaves_the_earlier_one(built, compiling, tmp_path):
    def no_room_for_the_page():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3_000_000, 3_000_000))

    folder = shutil.copytree(built, tmp_path / "out")
    before = snapshot(tmp_path)
    process = compiling(folder, "--name", "arm", preexec_fn=no_room_for_the_page)
    assert "error: Cannot write" in process.communicate()[1] and process.returncode == 2
    assert snapshot(tmp_path) == before


def test_two_builds_at_once_leave_one_whole(compiling, tmp_path):
    processes = [compiling(tmp_path / "out", "--name", name) for name in ("left", "right")]
    for process in processes:
        messages = process.communicate()[1]
        assert process.returncode == 0, messages
    name = implantc.load_build(tmp_path / "out").settings.name
    assert {path.name for path in (tmp_path / "out" / "firmware").glob("*.c")} == {f"{name}.c"}
