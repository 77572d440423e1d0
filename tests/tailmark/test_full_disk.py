"""A server whose data folder is a small file system, which something else fills to the last byte."""

import errno
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.otlp import send, span, total
from tests.support.outside import missing, program
from tests.support.processes import eventually


@dataclass
class Disk:
    # What to put before a command that is to see the disk.
    launcher: list
    filler: Path

    def fill(self):
        with self.filler.open("ab", buffering=0) as file, pytest.raises(OSError) as failure:
            while True:
                file.write(bytes(2**20))
        assert failure.value.errno == errno.ENOSPC


@pytest.fixture
def disk(tmp_path):
    """It is mounted in a private namespace, so it goes when the test does, however that ends."""
    folder = tmp_path / "tailmark-data"
    folder.mkdir()
    as_root = os.geteuid() == 0
    unshare = [program("unshare"), "--mount", *([] if as_root else ["--map-root-user"])]
    hold = 'mount -t tmpfs -o size=64m tmpfs "$0" && echo mounted && cat'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*unshare, "sh", "-c", hold, folder], cwd=tmp_path, **pipes) as holder:
        if not holder.stdout.readline():
            missing("this machine allows no private mounts")
        enter = [program("nsenter"), f"--target={holder.pid}", "--mount", "--wd"]
        enter += [] if as_root else ["--user", "--preserve-credentials"]
        yield Disk(enter, Path(f"/proc/{holder.pid}/root{folder}/filler"))


def test_a_full_disk_defers_spans_and_loses_none(workplace, disk):
    workplace.configure("store: {min_free_mb: 0}")
    server = workplace.serve(launcher=disk.launcher)
    first, second = ([span() for _ in range(10)] for _ in range(2))
    send(server.http, first).raise_for_status()
    assert total(server.http)["requests"] == 10

    disk.fill()
    assert send(server.http, second).status_code == 503
    assert total(server.http)["requests"] == 10
    silence = {"match": {"severity": "ticket"}, "reason": "x" * 500, "duration": "1h"}
    refused = server.http.post("/api/v1/alerts/silences", json=silence)
    assert (refused.status_code, "disk is full" in refused.text) == (503, True)

    disk.filler.unlink()
    eventually(lambda: send(server.http, second).is_success)
    server.kill()
    disk.fill()
    # A start clears away what the kill left, which may or may not make room enough to come up.
    server.launch()
    eventually(lambda: server.process.poll() is not None or server.output().count("OTLP over HTTP") == 2)
    assert server.process.poll() is None or "data folder" in server.output().splitlines()[-1]
    server.kill()

    disk.filler.unlink()
    server.start()
    assert total(server.http)["requests"] == 20
