"""Text files, as any editor saves them."""

import io
import json
from pathlib import Path
from typing import Any

from castiron.base.errors import InputError


def read_text(path: Path) -> str:
    try:
        content = path.read_bytes()
        return content.decode(json.detect_encoding(content))  # UTF-8, or what its mark says.
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} of {path} is not UTF-8; save the file as UTF-8") from None


def read_lines(path: Path) -> list[str]:
    """Without the spaces around each, and without the empty ones at the end."""
    return [line.strip() for line in io.StringIO(read_text(path).rstrip(), newline=None)]


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a JSON object")
    return content
