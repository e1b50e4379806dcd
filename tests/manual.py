"""Reads the examples in the manual, and runs them. CONTRIBUTING.md says how one is written."""

import io
import os
import re
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def file_name(self):
        """If the first line is a comment that holds only that, the block is a file."""
        named = re.match(r"(?:#|/\*) (\w+\.\w+)(?: \*/)?\n", self.text)
        return named and named[1]


@dataclass
class Outcome:
    variables: dict = field(default_factory=dict)
    """What the blocks of Python defined."""
    stdout: str = ""
    stderr: str = ""


def tokens_in(page):
    return MarkdownIt().enable("table").parse(PAGES[page].read_text("utf-8"))


def blocks_in(page):
    found = (token for token in tokens_in(page) if token.type in ("fence", "code_block"))
    return [Block(page, token.map[0] + 1, token.info, token.content) for token in found]


def set_up_as_the_readme_says(folder, monkeypatch):
    """Work in `folder`, with the environment active, the examples and the digit reader."""
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copy("examples/digits/model.onnx", ".")


def save_files(blocks):
    for block in blocks:
        if block.file_name:
            Path(block.file_name).write_text(block.text, "utf-8")


def run(blocks):
    """Save the files among `blocks`, run the rest in order, and check their stated output."""
    save_files(blocks)
    outcome, commands = Outcome(), [block for block in blocks if not block.file_name]
    for block in blocks:
        if block.file_name:
            assert any(block.file_name in x.text for x in commands), f"nothing uses {block}"
            continue
        assert block.language in _RUNNERS, f"{block} is in no language that can be run"
        printed = _RUNNERS[block.language](block, outcome)
        if stated := re.findall(r"# prints: (.*)", block.text):
            assert printed.splitlines()[-len(stated) :] == stated, f"{block} printed:\n{printed}"
        outcome.stdout += printed
    return outcome


def _python(block, outcome):
    # The blank lines make a traceback point into the page.
    code = compile("\n" * block.line + block.text, PAGES[block.page], "exec")
    with redirect_stdout(io.StringIO()) as printed:
        exec(code, outcome.variables)
    return printed.getvalue()


def _shell(block, outcome, script=None):
    command = ["sh", "-ec", script or block.text]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, f"{block} failed:\n{done.stderr}"
    outcome.stderr += done.stderr
    return done.stdout


def _console(block, outcome):
    lines = block.text.splitlines()
    script = "\n".join(line.removeprefix("$ ") for line in lines if line.startswith("$ "))
    printed = _shell(block, outcome, script)
    shown = [line for line in lines if not line.startswith("$ ")]
    assert printed.rstrip().splitlines() == shown, f"{block} printed:\n{printed}"
    return printed


_RUNNERS = {"python": _python, "sh": _shell, "console": _console}
