"""What the napari hub shows, and what a plain install gets."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

from made.manual import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def test_the_description_has_no_link_into_the_source():
    description = (ROOT / PROJECT["readme"]).read_text(encoding="utf-8")
    assert "not a medical device" in description
    assert re.findall(r"\]\((?!https://)[^)]*\)", description) == []


def imported_by_the_source():
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


def test_the_source_imports_nothing_that_only_developers_install():
    extras = [line for name, lines in PROJECT["optional-dependencies"].items() if name != "dev" for line in lines]
    required = map(Requirement, (*PROJECT["dependencies"], *extras))
    declared = {canonicalize_name(name) for one in required for name in (one.name, *one.extras)}
    makers = packages_distributions()
    modules = set(imported_by_the_source()) - sys.stdlib_module_names - {"napari_softmoe"}
    assert {module for module in modules if declared.isdisjoint(map(canonicalize_name, makers[module]))} == set()
