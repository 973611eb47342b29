"""The manual's shell and Python examples, run unchanged in the directory of a finished study."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from manual import find_code_blocks

# These install, or serve until they are stopped. test_wheel, test_ui and test_cluster cover them.
SKIPPED_LINES = re.compile(r".*(\.install|pip install|personascope ui|dagster dev).*\n")
SCRIPTS = [
    SKIPPED_LINES.sub("", block) for block in find_code_blocks("sh") if "personascope worker" not in block
]
SCRIPTS = list(filter(None, SCRIPTS))
PROGRAMS = [block for block in find_code_blocks("python") if "import " in block]


def assert_command_succeeds(command, directory, variables):
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(
        command, cwd=directory, env=os.environ | path | variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("script", SCRIPTS, ids=range(len(SCRIPTS)))
def test_each_shell_example_runs(finished_study, tiny_hub, script, request):
    if "--preset published" in script:
        request.getfixturevalue("published_scores")
    assert_command_succeeds(["bash", "-euo", "pipefail", "-c", script], finished_study.path, tiny_hub)


@pytest.mark.parametrize("program", PROGRAMS, ids=range(len(PROGRAMS)))
def test_each_python_example_runs(finished_study, tmp_path, program):
    finished_study.path.rename(tmp_path / "mine")
    assert_command_succeeds([sys.executable, "-c", program], tmp_path, {})
