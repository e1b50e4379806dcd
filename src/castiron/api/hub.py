"""`hf://owner/repo/path`: a model on the Hugging Face Hub."""

import posixpath
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from castiron.base.errors import ModelError
from castiron.base.source import FileSource


@dataclass(frozen=True)
class HubSource(FileSource):
    """A file in the Hub's own cache, where each commit has a folder that is named after it.

    External data is fetched when it is first read, so nothing has to parse the model to find it.
    """

    repository: str
    name_in_repository: str

    def locate(self, location: str) -> Path:
        path = super().locate(location)
        if not path.exists():
            self._fetch(posixpath.normpath(path.relative_to(self._snapshot)))
        return path

    def fetch_companions(self, names: Sequence[str]) -> None:
        """Those that the repository has, beside the model or at its top."""
        folders = dict.fromkeys([PurePosixPath(self.name_in_repository).parent, PurePosixPath()])
        for name in names:
            for folder in folders:
                with suppress(ModelError):
                    self._fetch(str(folder / name))

    @property
    def _snapshot(self) -> Path:
        return self.path.parents[len(PurePosixPath(self.name_in_repository).parts) - 1]

    def _fetch(self, name: str) -> None:
        # From the model's own commit, even if its branch has moved on since.
        _download(self.repository, name, self._snapshot.name)


def open_address(address: str) -> HubSource:
    parts = address.removeprefix("hf://").split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise ModelError(f"{address!r} must have the form hf://owner/repo/path")
    owner, repository_and_revision, name = parts
    repository, _, revision = repository_and_revision.partition("@")
    repository = f"{owner}/{repository}"
    return HubSource(_download(repository, name, revision or None), repository, name)


def _download(repository: str, name: str, revision: str | None) -> Path:
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise ModelError("hf:// needs an extra: pip install 'castiron[hub]'") from None
    try:
        return Path(hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # Its HTTP client has errors of its own.
        raise ModelError(f"cannot download {name!r} from {repository}: {error}") from None
