"""Runs a command in a fork of a process that has done the imports, which take most of a command's time.

Servers, the packaging test and the benchmarks start a new interpreter instead.
"""

import multiprocessing
import multiprocessing.util
import os
import runpy
import sys
import time
from subprocess import CompletedProcess
from tempfile import NamedTemporaryFile

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["pytest", "httpx", "tailmark.local"])
# Settles where its socket lies, before the embedded engine moves temporary files to too long a path.
multiprocessing.util.get_temp_dir()


def run_forked(arguments, folder, variables, prelude=None):
    """`prelude` is called in the new process, just before the command."""
    with NamedTemporaryFile("r") as stdout, NamedTemporaryFile("r") as stderr:
        outputs = stdout.name, stderr.name
        process = _FORKS.Process(
            target=_be_the_command, args=(arguments, folder, variables, outputs, prelude)
        )
        process.start()
        try:
            process.join()
        finally:
            process.kill()
        return CompletedProcess(arguments, process.exitcode, stdout.read(), stderr.read())


def _be_the_command(arguments, folder, variables, outputs, prelude):
    for descriptor, path in enumerate(outputs, start=1):
        os.dup2(os.open(path, os.O_WRONLY), descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    time.tzset()
    if prelude:
        prelude()
    sys.argv[1:] = arguments
    runpy.run_module("tailmark", run_name="__main__")
