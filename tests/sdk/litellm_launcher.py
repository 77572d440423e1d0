"""Runs in LiteLLM's own environment: `python litellm_launcher.py OFF_PORT DEFAULT_PORT V2_PORT`.

A proxy's tracing is fixed for its process, and importing LiteLLM is most of a start, so each is a fork.
"""

import gc
import os
import sys


def fork_proxy(mode, port):
    if os.fork():
        return
    os.environ |= {"LITELLM_OTEL_V2": str(mode == "v2").lower(), "OTEL_SERVICE_NAME": f"litellm-{mode}"}
    gc.freeze()
    gc.enable()
    litellm.run_server(["--config", f"{mode}.yaml", "--host", "127.0.0.1", "--port", port])


if __name__ == "__main__":
    gc.disable()
    import litellm

    off_port, default_port, v2_port = sys.argv[1:]
    fork_proxy("v2", v2_port)
    # This import reads LITELLM_OTEL_V2, so only the other two can share it.
    import litellm.proxy.proxy_server

    fork_proxy("off", off_port)
    fork_proxy("default", default_port)
    os.wait()
