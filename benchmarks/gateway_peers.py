"""The stand-in engine, each proxy, and a caller. `TAILMARK_SMG` names the `smg` command."""

import asyncio
import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import uvloop

from tests.sdk.litellm_proxy import DOWNLOADS
from tests.support.processes import ROOT, ServerProcess, Workplace, environment, eventually, free_port

SMG, LITELLM, NGINX = (
    os.environ.get("TAILMARK_SMG"),
    os.environ.get("TAILMARK_LITELLM"),
    shutil.which("nginx"),
)
_NGINX = """daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{
  access_log off;
  upstream engine {{ server 127.0.0.1:{engine}; keepalive 256; }}
  server {{
    listen 127.0.0.1:{port};
    proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off;
    location / {{ proxy_pass http://engine; }}
  }}
}}"""
_LITELLM = """model_list:
  - model_name: m
    litellm_params: {{model: openai/m, api_base: "http://127.0.0.1:{engine}/v1", api_key: k}}"""
# LiteLLM does not start without one.
_KEY = "sk-" + secrets.token_hex(32)


@dataclass
class Proxy:
    port: int
    process: psutil.Process
    server: ServerProcess | None = None

    def cpu_s(self) -> float:
        return sum(self.process.cpu_times()[:2])


@dataclass
class Streamed:
    ttft_s: float | None = None
    is_whole: bool = False


class _Reader(asyncio.Protocol):
    def __init__(self, leave_after: int | None) -> None:
        self.result, self.over, self._started_s = Streamed(), asyncio.Event(), time.monotonic()
        self._leave_after, self._tokens = leave_after, 0

    def data_received(self, data: bytes) -> None:
        self._tokens += data.count(b' token"')
        if self._tokens and self.result.ttft_s is None:
            self.result.ttft_s = time.monotonic() - self._started_s
        self.result.is_whole |= b"[DONE]" in data
        is_refusal = data.startswith(b"HTTP/1.1 ") and not data.startswith(b"HTTP/1.1 200")
        if (
            is_refusal
            or (data == b"0\r\n\r\n" or data.endswith(b"\r\n0\r\n\r\n"))
            or self._tokens >= (self._leave_after or 10**9)
        ):
            self.over.set()

    def connection_lost(self, _: Exception | None) -> None:
        self.over.set()


async def stream(
    port: int,
    tokens: int,
    gap_s: float,
    headers: str = "",
    leave_after: int | None = None,
    prompt_tokens: int = 250,
) -> Streamed:
    """On a new connection, by default with a 1 KB prompt. The TTFT includes connecting."""
    messages = [{"role": "user", "content": f"{tokens} {gap_s} {'tok ' * prompt_tokens}"}]
    body = json.dumps({"model": "m", "messages": messages, "stream": True})
    head = "POST /v1/chat/completions HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-type: application/json\r\n"
    head += f"authorization: Bearer {_KEY}\r\n{headers}"
    request, reader = f"{head}content-length: {len(body)}\r\n\r\n{body}".encode(), _Reader(leave_after)
    transport, _ = await asyncio.get_running_loop().create_connection(lambda: reader, "127.0.0.1", port)
    try:
        transport.write(request)
        await reader.over.wait()
    finally:
        transport.close()
    return reader.result


@contextmanager
def _started(port: int, command: list[str], **variables: str) -> Iterator[Proxy]:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=ROOT, env=environment(**variables), **quiet) as process:
        try:
            eventually(lambda: _answers(port))
            yield Proxy(port, psutil.Process(process.pid))
        finally:
            process.kill()


def _answers(port: int) -> bool:
    with suppress(OSError):
        return uvloop.run(stream(port, 1, 0)).is_whole
    return False


def engine(slots: int = 10**6, prefill_s: float = 0, **pace: float):
    port, written = free_port(), json.dumps({"slots": slots, "prefill_s": prefill_s, **pace})
    return _started(port, [sys.executable, "-m", "benchmarks.gateway_engine", str(port), written])


def smg(engine: Proxy, *flags: str, others: Sequence[Proxy] = (), policy: str = "round_robin"):
    port, urls = free_port(), " ".join(f"http://127.0.0.1:{each.port}" for each in (engine, *others))
    own = f"--host 127.0.0.1 --port {port} --prometheus-host 127.0.0.1 --prometheus-port {free_port()}"
    usual = f"--worker-urls {urls} --policy {policy} --disable-tokenizer-autoload"
    return _started(port, [SMG, "launch", *f"{own} {usual} --log-level warn".split(), *flags])


def smg_with_scheduler(engine: Proxy, folder: Path, slots: int):
    """Its own reservations need 160 slots, so it gets Tailmark's: a quarter, for interactive requests."""
    usual = {
        "reserved_per_slot": 0,
        "queue_size": 256,
        "queue_timeout_secs": 30,
        "starvation_threshold_secs": 5,
    }
    reserved = {"system": 0, "interactive": slots // 4, "default": 0}
    classes = {
        name: usual | {"reserved_floor": floor, "can_preempt": True} for name, floor in reserved.items()
    }
    (folder / "smg.yaml").write_text(json.dumps({"classes": classes}))
    flags = ("enabled", "default-max-class=interactive", f"config={folder / 'smg.yaml'}")
    return smg(
        engine, f"--max-concurrent-requests={slots}", *(f"--priority-scheduler-{flag}" for flag in flags)
    )


def nginx(engine: Proxy, folder: Path):
    port = free_port()
    (folder / "nginx.conf").write_text(_NGINX.format(engine=engine.port, port=port))
    return _started(port, [NGINX, "-p", str(folder), "-c", "nginx.conf"])


def litellm(engine: Proxy, folder: Path):
    port = free_port()
    (folder / "litellm.yaml").write_text(_LITELLM.format(engine=engine.port))
    command = [LITELLM, "--config", str(folder / "litellm.yaml"), "--host", "127.0.0.1", "--port", str(port)]
    return _started(
        port, command, LITELLM_MASTER_KEY=_KEY, **{f"LITELLM_LOCAL_{name}": "True" for name in DOWNLOADS}
    )


def tailmark(engine: Proxy | None, place: Workplace, *flags: str) -> Proxy:
    """The whole server, so that spans are sent, stored and stitched. The process is the gateway's."""
    port, proxy = free_port(), [f"--proxy=http://127.0.0.1:{engine.port}"] if engine else []
    server = place.serve(*proxy, f"--gateway-port={port}", *flags)
    eventually(lambda: _answers(port))
    (child,) = (
        each for each in psutil.Process(server.process.pid).children() if "gateway.child" in each.cmdline()
    )
    return Proxy(port, child, server)
