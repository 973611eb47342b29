"""Checks that the manual matches the code."""

import re
import shlex

import pytest
from manual import PAGES, PROSE, find_code_blocks
from reference import PAGE, build_reference, iter_sections
from typer.main import get_command

from personascope.cli.commands import app, expand_select_option

COMMANDS = [
    command
    for block in find_code_blocks("sh")
    for command in re.findall(r"personascope ([a-z]+[^&>#\n]*)", block)
]


def test_reference_page_is_up_to_date(first_run):
    """The page is also the snapshot of the lineage and of every table's columns."""
    assert build_reference(first_run[0].file) == PAGES[PAGE]


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_parses(command):
    name, *arguments = expand_select_option(shlex.split(command))
    assert get_command(app).commands[name].make_context(name, arguments).args == []


def test_each_key_is_documented():
    keys = {key for _, settings in iter_sections() for key in settings.model_fields}
    assert {key for key in keys if not re.search(rf"[`.{{ ]{key}[`:]", PROSE)} == set()


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_each_link_resolves(path):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[path]):
        page = (path.parent / target).resolve() if target else path
        assert page.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[page], re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
