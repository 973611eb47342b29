import os
import shutil
import subprocess
import sys

from studies import ROOT


def test_wheel_contains_one_package_with_its_starter_data(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("project", "assets", "resources"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, source], check=True
    )

    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"bin", "personascope"}
    script = "import personascope.definitions as d, personascope.resources.storage.store as s; print(d, s)"
    environment = os.environ | {"PYTHONPATH": str(site)}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)
    assert output.count(str(site)) == 2
