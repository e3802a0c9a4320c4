"""Runs a program in a process of its own."""

import os
import subprocess
import sys
import textwrap

PRELUDE = """
import os, sys, threading, time
import numpy as np
import tracer

def threads():
    return len(os.listdir("/proc/self/task"))

def megabytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20
"""


def run_script(folder, text, *arguments, timeout=240, **variables):
    """The words that it prints. It must end well, and without a complaint."""
    (script := folder / "script.py").write_text(PRELUDE + textwrap.dedent(text), "utf-8")
    inherited = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    environment = inherited | {"OPENBLAS_NUM_THREADS": "1"} | {name: str(value) for name, value in variables.items()}
    # Python 3.12 warns of any fork from a process with threads.
    command = [sys.executable, "-W", "ignore::DeprecationWarning", script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, env=environment, cwd=folder)
    # onnxruntime looks for a graphics card as it starts, and under Wine finds none.
    complaint = done.stderr.replace("Failed to create DXGI factory.\n", "")
    assert (done.returncode, complaint) == (0, ""), done.stdout + done.stderr
    return done.stdout.split()
