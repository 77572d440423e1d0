"""Runs every benchmark, or those named, each in a process of its own."""

import subprocess
import sys

for name in sys.argv[1:] or (
    "startup",
    "ingest",
    "quiet",
    "scale",
    "tenants",
    "dashboards",
    "planning",
    "gateway",
    "gateway_policies",
    "soak",
    "gateway_soak",
):
    print(f"\n{name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
