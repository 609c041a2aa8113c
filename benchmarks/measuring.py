"""Timing a whole command, with its peak memory. For Linux."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

OURS = (sys.executable, "-m", "napari_softmoe")


def machine() -> str:
    about = Path("/proc/cpuinfo").read_text()
    features = [name for name in ("avx2", "avx512f", "avx512_bf16", "amx_bf16") if f" {name}" in about]
    return f"{re.search(r'model name.*: (.*)', about)[1]}, {os.cpu_count()} cores, {', '.join(features)}"


def peak_mb(pid: int | str = "self") -> float:
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6


def timed(*command: object, **variables: str) -> tuple[float, float]:
    """Return a command's seconds and peak megabytes."""
    began, peak = time.monotonic(), 0.0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), env=os.environ | variables, **quiet) as process:
        # A child's own rusage would start from this process's peak.
        while process.poll() is None:
            try:
                peak = peak_mb(process.pid)
            except TypeError:  # it has just ended
                break
            time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.monotonic() - began, peak
