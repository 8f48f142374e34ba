"""The manual's examples run as they stand, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from pxr import Sdf

from sensor_sim import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "DESIGN.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
# The design's example is a sketch, and the recipes need ROS: the node's tests run those.
EXAMPLE_PAGES = [page for page in PAGES if page.name not in ("DESIGN.md", "recipes.md")]


def python(*words):
    """In a process of its own, as a reader would run it."""
    settings = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.run([sys.executable, *words], env=settings, stdout=subprocess.PIPE, text=True, check=False)


def examples(language):
    return [
        pytest.param(text, id=f"{page.stem}-{number}")
        for page in EXAMPLE_PAGES
        for number, text in enumerate(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M))
    ]


@pytest.mark.parametrize("text", examples("python"))
def test_python_example_runs(text, tmp_path):
    (tmp_path / "example.py").write_text(text)
    assert python(tmp_path / "example.py").returncode == 0


@pytest.mark.parametrize("text", examples("usda"))
def test_usd_example_parses(text):
    layer = Sdf.Layer.CreateAnonymous()
    layer.ImportFromString("#usda 1.0\n" + text)
    assert layer.rootPrims


@pytest.mark.parametrize("text", examples("console"))
def test_command_prints_what_is_shown(text):
    command, *shown = text.splitlines()
    result = python("-m", "sensor_sim.cli", *shlex.split(command)[2:])
    assert result.returncode == 0
    pattern = re.escape("\n".join(shown)).replace(re.escape("..."), ".*")
    assert re.fullmatch(pattern, result.stdout.strip())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_are_spelt_right_and_links_resolve(page):
    text = page.read_text()
    for line in re.findall(r"^sensor-sim (.*)", text, re.M):
        assert callable(cli.parse(shlex.split(line, comments=True)).run)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
