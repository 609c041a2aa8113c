"""Files to double-click, which open the round that they lie in. No name that a user chose goes into them."""

import shlex
import sys
from pathlib import Path


def write_launchers(folder: Path) -> None:
    """Write one launcher per system. Each tries the Python that drew the round, and then the machine's own copy."""
    python = shlex.quote(sys.executable)
    shell = (
        '#!/bin/sh\ncd "$(dirname "$0")" || exit\n'
        f"if [ -x {python} ]; then exec {python} -m napari_softmoe grade .; fi\nexec napari-softmoe grade .\n"
    )
    for name in ("Grade on Linux.sh", "Grade on macOS.command"):
        (folder / name).write_text(shell, encoding="utf-8", newline="\n")
        (folder / name).chmod(0o755)
    windows = sys.executable.replace("%", "%%")
    batch = (
        '@echo off\nchcp 65001 >nul\npushd "%~dp0"\n'
        f'if exist "{windows}" ("{windows}" -m napari_softmoe grade .) else (napari-softmoe grade .)\n'
        "if errorlevel 1 pause\n"
    )
    (folder / "Grade on Windows.bat").write_text(batch, encoding="utf-8", newline="\r\n")
