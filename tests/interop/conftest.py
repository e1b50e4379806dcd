import os
import re
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def example_in(tmp_path, monkeypatch):
    """Gives a page's block of code, in a folder that has the files which the pages name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copy("examples/digits/model.onnx", ".")

    def block(page, language):
        text = (ROOT / "docs" / page).read_text("utf-8")
        (code,) = re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)
        return code

    return block
