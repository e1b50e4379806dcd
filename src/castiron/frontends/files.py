"""What reading a protobuf file takes, in either format."""

_MISTAKEN_FILES = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    b"<": "a web page; download the raw file instead",
    b"PK\3\4": "a zip archive, as PyTorch checkpoints are; export the model to ONNX",
    b"\x80": "a pickle, as old PyTorch checkpoints are; export the model to ONNX",
}


def explain(content: bytes, problem: str) -> str:
    """What a file that cannot be parsed really is, if that is plain, and otherwise `problem`."""
    start = content[:100].lstrip()
    kinds = (kind for magic, kind in _MISTAKEN_FILES.items() if start.startswith(magic))
    return next((f"it is {kind}" for kind in kinds), problem)


def text_of(raw: str | bytes) -> str:
    """Protobuf hands over a name as bytes if it is not UTF-8."""
    return raw if isinstance(raw, str) else raw.decode(errors="surrogateescape")
