"""What the benchmarks share."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from tests.support.processes import Workplace

Result = TypeVar("Result")


@contextmanager
def scratch() -> Iterator[Workplace]:
    with (
        TemporaryDirectory(prefix="tailmark-benchmark-") as folder,
        closing(Workplace(Path(folder), forked=False)) as place,
    ):
        yield place


def apart(work: Callable[..., Result], *arguments: object) -> Result:
    """In a new process, as the embedded engine keeps its folder and moves the temporary files there."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def seconds(work: Callable[[], object]) -> float:
    started = time.monotonic()
    work()
    return time.monotonic() - started


def median_seconds(work: Callable[[], object], runs: int = 5) -> float:
    return statistics.median(seconds(work) for _ in range(runs))


def peak_memory_mb(pid: int) -> float:
    return _status_mb(pid, "VmHWM")


def memory_mb(pid: int) -> float:
    return _status_mb(pid, "VmRSS")


def _status_mb(pid: int, name: str) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{name}:")[1].split()[0]) / 1024


def report(what: str, figure: str) -> None:
    print(f"{what:<62}{figure}", flush=True)
