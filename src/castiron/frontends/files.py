"""What reading a protobuf file takes, in either format."""

import re
from collections.abc import Mapping

from castiron.base.limits import MAX_NESTING

GET_IT_AGAIN = "download or export the model again"

# Patterns for the first bytes. These are too long for raw weights to match by chance.
_FAILED_DOWNLOADS = {
    rb"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    rb"(?i:<!doctype|<html|<\?xml)": "a web page; download the raw file instead",
}
_OTHER_FORMATS = {
    rb"PK\x03\x04": "a zip archive, as PyTorch checkpoints are; export the model to ONNX",
    rb"\x80[\x02-\x05]": "a pickle, as old PyTorch checkpoints are; export the model to ONNX",
    rb'.{4}\0{4}\{"': "a safetensors checkpoint, which has no graph; export the model to ONNX",
}
_BLANKS = rb"(?:\xef\xbb\xbf)?\s*"
_SNIFFED_BYTES = 1024
_LONGEST_QUOTE = 300


def _recognise(content: bytes | memoryview, kinds: Mapping[bytes, str]) -> str | None:
    start = content[:_SNIFFED_BYTES]
    for pattern, kind in kinds.items():
        if re.match(_BLANKS + pattern, start, re.DOTALL):
            return f"it is {kind}"
    return None


def failed_download(content: memoryview) -> str | None:
    """What has been saved in the place of a file, if that is plain."""
    return _recognise(content, _FAILED_DOWNLOADS)


def explain(content: bytes, error: Exception, *, is_text: bool) -> str:
    """Why a file could not be parsed, and what to do about it."""
    if found := _recognise(content, _FAILED_DOWNLOADS | _OTHER_FORMATS):
        return found
    if isinstance(error, RecursionError) or "MaxDepth" in str(error):  # Protobuf's own limits.
        return f"its graphs nest deeper than the limit of {MAX_NESTING}"
    if is_text:  # The parsers name the line, but may quote all of it.
        return str(error)[:_LONGEST_QUOTE]
    return f"it is truncated, damaged or of another kind; {GET_IT_AGAIN}"


def text_of(raw: str | bytes) -> str:
    """Protobuf hands over a name as bytes if it is not UTF-8."""
    return raw if isinstance(raw, str) else raw.decode(errors="surrogateescape")
