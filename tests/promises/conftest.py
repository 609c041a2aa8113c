import json
import shutil
from pathlib import Path

import pytest


@pytest.fixture
def expected(request, tmp_path, monkeypatch):
    """Work in the unpacked version_N.zip of test_version_N.py, and return what it gave when it was frozen."""
    shutil.unpack_archive(request.path.with_name(f"{request.path.stem.removeprefix('test_')}.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text(encoding="utf-8"))
