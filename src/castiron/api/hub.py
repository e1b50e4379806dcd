"""`hf://owner/repo/path`: a model on the Hugging Face Hub."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from castiron.base.errors import ModelError


def download(address: str, companions: Sequence[str] = ()) -> Path:
    """The file in the Hub's own cache, with its external data and any of `companions` it has."""
    owner, repository, name = [*address.removeprefix("hf://").split("/", 2), "", ""][:3]
    if not name:
        raise ModelError(f"{address!r} must have the form hf://owner/repo/path")
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise ModelError("hf:// needs an extra: pip install 'castiron[hub]'") from None
    from castiron.base.source import FileSource
    from castiron.frontends.onnx.files import external_locations, read_model

    repository, _, revision = repository.partition("@")

    def fetch(file: str) -> Path:
        try:
            return Path(hf_hub_download(f"{owner}/{repository}", file, revision=revision or None))
        except Exception as error:  # Its HTTP client has errors of its own.
            raise ModelError(
                f"cannot download {file!r} from {owner}/{repository}: {error}"
            ) from None

    path = fetch(name)
    for location in external_locations(read_model(FileSource(path))):
        fetch(str(PurePosixPath(name).parent / location))
    for companion in companions:
        for folder in dict.fromkeys([PurePosixPath(name).parent, PurePosixPath()]):
            with suppress(ModelError):
                fetch(str(folder / companion))
    return path
