"""Starts Streamlit so that it contacts nobody, and ends it when standard input closes."""

import os
import sys
import threading
from importlib import import_module
from pathlib import Path

_OPTIONS = {
    "global.developmentMode": "false",
    "server.headless": "true",
    "server.showEmailPrompt": "false",
    "server.fileWatcherType": "none",
    "server.enableCORS": "true",
    "browser.gatherUsageStats": "false",
    "client.showErrorDetails": "none",
    "client.showErrorLinks": "false",
    "client.toolbarMode": "minimal",
    "runner.magicEnabled": "false",
    # A full collection after each run would hold up the next page.
    "runner.postScriptGC": "false",
    "logger.level": "warning",
    "theme.baseFontSize": "15",
    "theme.light.primaryColor": "#0072B2",
    "theme.dark.primaryColor": "#3D9BD6",
}


def _leave_with_parent() -> None:
    sys.stdin.read()
    # The pages keep nothing, so there is nothing to wind down.
    os._exit(0)


def run(script: Path) -> None:
    threading.Thread(target=_leave_with_parent, daemon=True).start()

    from streamlit import net_util
    from streamlit.web import cli

    # Or the first visitor would wait a second for them.
    for module in ("pandas", "dashboards.frame"):
        import_module(module)
    # Streamlit asks an outside service for this machine's address, and has no option against that.
    net_util.get_external_ip = net_util.get_internal_ip = lambda: None  # type: ignore[assignment]
    flags = [f"--{name}={value}" for name, value in _OPTIONS.items()]
    cli.main(["run", str(script), *flags, *sys.argv[1:]], prog_name="streamlit")


if __name__ == "__main__":
    run(Path(__file__).with_name("app.py"))
