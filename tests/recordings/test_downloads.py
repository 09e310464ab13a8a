"""Downloads, from a server on loopback that fails as real ones do."""

import errno
import hashlib
import os
import random
import resource
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from implantc.recordings import download, public
from implantc.support import downloads, locks
from implantc.support.errors import InputError
from tests.command_line import succeeds

PIECE = downloads.CHUNK_BYTES
PAYLOAD = random.Random(0).randbytes(12 * PIECE + 100)
FILE, PARTIAL = "s1_data.mat", "s1_data.mat.implantc-partial"
# What a reply is like. `most` is the number of bytes after which its connection drops.
USUAL = {"body": PAYLOAD, "status": 200, "most": None, "ranges": True, "length": True}
USUAL |= {"headers": {}, "before": lambda: None, "rewind": 0}


@pytest.fixture
def waits(monkeypatch):
    slept = []
    monkeypatch.setattr(downloads, "time", SimpleNamespace(sleep=slept.append))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return slept


@pytest.fixture
def server(monkeypatch, waits):
    """It stands in for every publisher. `script` changes the next replies, and `always` all."""
    state = SimpleNamespace(script=[], always={}, paths=[], starts=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            changes = state.script.pop(0) if state.script else {}
            reply = SimpleNamespace(**USUAL | state.always | changes)
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            state.paths.append(self.path)
            state.starts.append(start)
            reply.before()
            status, body, headers = reply.status, reply.body, dict(reply.headers)
            if status == 200 and start and reply.ranges:
                start -= reply.rewind
                headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
                status, body = 206 if start < len(body) else 416, body[start:]
            if reply.length:
                headers["Content-Length"] = len(body)
            with suppress(OSError):  # the client may have left
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body[: reply.most])

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        state.url = f"http://127.0.0.1:{httpd.server_port}"
        for name, entry in public.CATALOG.items():
            algorithm = entry.checksum.partition(":")[0]
            checksum = f"{algorithm}:{hashlib.new(algorithm, PAYLOAD).hexdigest()}"
            local = replace(entry, site=state.url, checksum=checksum)
            monkeypatch.setitem(public.CATALOG, name, local)
        yield state
        httpd.shutdown()


def arrives(folder):
    path = download("s1", folder)
    assert path.read_bytes() == PAYLOAD and list(folder.iterdir()) == [folder / FILE]


def test_a_download_is_verified_credited_and_not_repeated(server, tmp_path, capsys):
    path = download("M1", tmp_path)
    assert path.read_bytes() == PAYLOAD and "Stevenson" in capsys.readouterr().err
    assert download("m1_stevenson_2011.mat", tmp_path) == path
    assert server.paths == ["/m1_stevenson_2011.mat"] and list(tmp_path.iterdir()) == [path]
    assert public.credit_for(path) == public.STEVENSON


def test_the_command_fetches_all_six_from_a_mirror(server, tmp_path):
    result = succeeds("download", "neurobench", "-o", tmp_path, "--mirror", f"{server.url}/copy/")
    assert result.out.split() == [str(tmp_path / f"{n}.mat") for n in public.NEUROBENCH_RECORDINGS]
    assert server.paths[0] == "/copy/indy_20160622_01.mat"


@pytest.mark.parametrize("length", [True, False])
def test_any_number_of_drops_costs_no_byte_twice(server, waits, tmp_path, length):
    server.always = {"most": PIECE, "length": length}
    arrives(tmp_path)
    assert server.starts == list(range(0, len(PAYLOAD), PIECE)) and sum(waits) == 0


@pytest.mark.parametrize(
    ("script", "starts"),
    [
        ([{"most": PIECE}, {"ranges": False}], [0, 1]),
        ([{"most": 2 * PIECE}, {"rewind": 1000}], [0, 2]),
        ([{"most": PIECE}, {"status": 503}, {"most": 0}], [0, 1, 1, 1]),
        ([{"most": PIECE, "body": PAYLOAD[::-1]}], [0, 1, 0]),
        ([{"most": 3 * PIECE}, {"most": PIECE, "ranges": False, "length": False}], [0, 3, 1]),
        ([{"most": PIECE, "ranges": False, "length": False}] * 2, [0, 1, 1]),
    ],
    ids=["ignores Range", "starts early", "busy", "changed", "no length", "the same drop twice"],
)
def test_the_file_arrives_whole_from_an_awkward_server(server, tmp_path, script, starts):
    server.script = list(script)
    arrives(tmp_path)
    assert server.starts == [start * PIECE for start in starts]


def test_a_silent_server_is_asked_again(server, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "SILENCE_SECONDS", 0.3)
    second = threading.Event()
    server.script = [{"before": lambda: second.wait(30)}, {"before": second.set}]
    arrives(tmp_path)
    assert second.is_set()


def test_a_server_that_asks_for_a_pause_gets_it(server, waits, tmp_path):
    server.script = [{"status": 429, "headers": {"Retry-After": each}} for each in (7, 10**6)]
    arrives(tmp_path)
    assert waits == [7, downloads.LONGEST_WAIT]


@pytest.mark.parametrize(
    ("fault", "cause", "waited"),
    [
        ({"status": 503}, "503", 120),
        ({"status": 404}, "404", 0),
        ({"ranges": False, "headers": {"Content-Type": "text/html"}}, "web page", 0),
        ({"rewind": -5}, "another part", 0),
    ],
)
def test_a_later_run_resumes(server, waits, tmp_path, fault, cause, waited):
    server.script, server.always = [USUAL | {"most": 5 * PIECE}], fault
    with pytest.raises(InputError, match=f"{cause}.*resumes from the 0.3 MB in .*{PARTIAL}"):
        download("s1", tmp_path)
    assert not (tmp_path / FILE).exists() and sum(waits) == waited
    server.always, server.starts = {}, []
    arrives(tmp_path)
    assert server.starts == [5 * PIECE]


@pytest.mark.parametrize(
    ("left", "requests"),
    [(b"", 1), (PAYLOAD, 1), (bytes(1000), 2), (PAYLOAD + b"more", 2), (PAYLOAD[::-1], 2)],
    ids=["empty", "whole", "damaged", "too long", "another file"],
)
def test_whatever_a_killed_run_left_gives_the_right_file(server, tmp_path, left, requests):
    (tmp_path / PARTIAL).write_bytes(left)
    arrives(tmp_path)
    assert len(server.starts) == requests


@pytest.mark.parametrize(
    ("fault", "cause", "requests"),
    [
        ({"body": PAYLOAD[::-1]}, "fails its checksum", 1),
        ({"body": PAYLOAD[::-1], "most": 8 * PIECE}, "fails its checksum", 4),
        ({"body": PAYLOAD[::-1], "length": False}, "fails its checksum", 4),
        ({"status": 404}, "404", 1),
    ],
)
def test_a_wrong_or_missing_file_leaves_nothing(server, tmp_path, fault, cause, requests):
    server.always = fault
    with pytest.raises(InputError, match=f"{cause}.*Nothing was kept"):
        download("s1", tmp_path)
    assert not list(tmp_path.iterdir()) and len(server.starts) == requests


def test_a_server_that_never_gets_further_is_given_up(server, tmp_path):
    server.always = {"most": PIECE, "ranges": False}
    with pytest.raises(InputError, match="in 9 tries"):
        download("s1", tmp_path)


def test_a_wrong_mirror_is_named_within_seconds(server, waits, tmp_path):
    with socket.socket() as deaf, pytest.raises(InputError, match=r"\(Connection refused\)"):
        deaf.bind(("127.0.0.1", 0))
        download("s1", tmp_path, mirror=f"http://127.0.0.1:{deaf.getsockname()[1]}")
    with pytest.raises(InputError, match="No scheme"):
        download("s1", tmp_path, mirror="copies")
    assert sum(waits) == 3


def test_ctrl_c_keeps_what_arrived(server, tmp_path, monkeypatch):
    def interrupt(share):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(downloads, "progress", contextmanager(lambda *_: (yield interrupt)))
        download("s1", tmp_path)
    arrives(tmp_path)
    assert server.starts == [0, PIECE]


def test_a_disk_that_fills_is_blamed_and_loses_nothing(server, tmp_path, capsys):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
    try:
        with pytest.raises(InputError, match=r"Cannot write.*0\.5 MB.*Free some space"):
            download("s1", tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    arrives(tmp_path)
    assert server.starts == [0, 500_000]


def test_a_file_that_cannot_fit_is_refused_at_once(server, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=1e9, free=2e5))
    with pytest.raises(InputError, match=r"needs 0\.8 MB, and 0\.2 are free"):
        download("s1", tmp_path)
    assert not list(tmp_path.iterdir())


def test_two_downloads_at_once_fetch_it_once(server, tmp_path, monkeypatch):
    notes, waiting = [], threading.Event()
    monkeypatch.setattr(locks, "QUIET_SECONDS", 0.01)
    monkeypatch.setattr(locks, "note", lambda text: (notes.append(text), waiting.set()))
    server.script = [{"before": lambda: waiting.wait(30)}]
    with ThreadPoolExecutor(2) as threads:
        assert set(threads.map(download, ["s1"] * 2, [tmp_path] * 2)) == {tmp_path / FILE}
    arrives(tmp_path)
    assert server.starts == [0] and str(tmp_path / f".{FILE}.implantc-lock") in notes[0]


def test_a_download_never_replaces_another_file(server, tmp_path):
    (tmp_path / FILE).write_text("mine")
    (tmp_path / "m1_stevenson_2011.mat").symlink_to("on-an-unmounted-disk")
    for name in ("s1", "m1"):
        with pytest.raises(InputError, match="not the published file"):
            download(name, tmp_path)
    with pytest.raises(InputError, match="Choose from m1, s1, indy_20160622_01"):
        download("m2", tmp_path)
    assert (tmp_path / FILE).read_text() == "mine" and not server.paths


@pytest.mark.parametrize("hard_links", [True, False])
def test_nor_one_that_appears_meanwhile(server, tmp_path, monkeypatch, hard_links):
    def refuse(*_):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    if not hard_links:
        monkeypatch.setattr(Path, "hardlink_to", refuse)
    server.script = [{"before": lambda: (tmp_path / FILE).write_text("mine")}]
    with pytest.raises(InputError, match="not the published file"):
        download("s1", tmp_path)
    assert (tmp_path / FILE).read_text() == "mine"
    (tmp_path / FILE).unlink()
    arrives(tmp_path)
    assert server.starts == [0, len(PAYLOAD)]


def test_the_neurobench_checksums_are_neurobench_s_own():
    from neurobench.datasets.primate_reaching import PrimateReaching

    entries = [public.CATALOG[name] for name in public.NEUROBENCH_RECORDINGS]
    assert {e.file: e.checksum.removeprefix("md5:") for e in entries} == PrimateReaching.md5s
