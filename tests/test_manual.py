"""Runs the manual. Blocks marked `sh` take too long, so their commands are only parsed."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

import nearsight as ns
from nearsight.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = get_command(app).commands
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def commands(block):
    lines = re.findall(r"^(?:\$ )?nearsight (.*)", block.replace("\\\n", " "), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


@each_page
def test_the_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "manual"}
    for language, block in blocks(page):
        if language == "python":
            exec(compile(block, page.name, "exec"), names)
        for words in commands(block) if language == "console" else ():
            result = CliRunner().invoke(app, words, catch_exceptions=False)
            assert result.exit_code == 0, result.stderr
        for name, *words in commands(block) if language == "sh" else ():
            assert COMMANDS[name].make_context(name, words).params


@each_page
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists()


def test_the_reference_names_everything_public():
    pages = "".join(page.read_text("utf-8") for page in PAGES)
    flags = [flag for one in COMMANDS.values() for option in one.params for flag in option.opts]
    names = [*ns.__all__, *ns.domains.__all__, *ns.theory.__all__]
    wanted = [*names, *(flag for flag in flags if flag.startswith("--"))]
    assert [name for name in wanted if not re.search(rf"`[^`\n]*{name}\b", pages)] == []
