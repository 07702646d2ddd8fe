"""Where a checkpoint's files come from: a folder, or the Hugging Face Hub."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from moecomm._errors import InputError
from moecomm._io.reading import open_safetensors, reason

CONFIG = "config.json"

_HUB_NAME = r"\w([\w.-]{0,94}\w)?"
_REVISION = r"\w[\w.+-]{0,127}(/\w[\w.+-]{0,127}){0,7}"
_FILE_SUFFIXES = (".json", ".safetensors", ".npz", ".bin", ".pt", ".gguf", ".git")
_HUB_TIMEOUT_SECONDS = 15


def could_be_hub_id(text: str) -> bool:
    """True for owner/name and owner/name@revision. Anything else is a path, and is never sent."""
    return (
        re.fullmatch(f"{_HUB_NAME}/{_HUB_NAME}(@{_REVISION})?", text, re.ASCII) is not None
        and "--" not in text.partition("@")[0]
        and ".." not in text
        and not text.lower().endswith(_FILE_SUFFIXES)
    )


class Header(NamedTuple):
    """What a safetensors file says of one tensor."""

    dtype: str
    shape: list[int]


@dataclass(frozen=True)
class Folder:
    path: Path

    def find(self, name: str) -> Path | None:
        try:
            return self.path / name if (self.path / name).exists() else None
        except OSError as error:
            raise InputError(
                f"cannot read {error.filename!r}: {reason(error)}; check the folder"
            ) from error

    def first(self, *names: str) -> str | None:
        return next((name for name in names if self.find(name)), None)

    def headers(self, name: str) -> dict[str, Header]:
        return read_headers(self.path / name)


@dataclass(frozen=True)
class HubRepo:
    """A repository at one revision. Only a commit is sure to give files that belong together."""

    id: str
    revision: str

    @classmethod
    def pinned(cls, source: str) -> "HubRepo":
        """`id` or `id@revision`, at the commit of its config: the cached one, if there is one."""
        repo_id, _, revision = source.partition("@")
        if (config := cls(repo_id, revision or "main").find(CONFIG)) is None:
            raise InputError(f"{source!r} has no {CONFIG}; pass a model that has one")
        return cls(repo_id, config.parent.name)  # the cache has a folder for each commit

    def first(self, *names: str) -> str | None:
        """The first of these names that the repository has. Nothing is downloaded."""
        from huggingface_hub import errors

        if cached := next(filter(self._cached, names), None):
            return cached
        self._require_reachable()
        for name in names:
            try:
                self._ask(name)
            except errors.EntryNotFoundError:
                continue
            except Exception as error:
                raise self._failed(name, error) from error
            return name
        return None

    def headers(self, name: str) -> dict[str, Header]:
        """Of a safetensors file that is not cached, only the header is fetched."""
        from huggingface_hub import parse_safetensors_file_metadata

        if cached := self._cached(name):
            return read_headers(cached)
        try:
            header = parse_safetensors_file_metadata(self.id, name, revision=self.revision)
            return {key: Header(each.dtype, each.shape) for key, each in header.tensors.items()}
        except Exception as error:
            raise self._failed(name, error) from error

    def find(self, name: str) -> Path | None:
        """Downloads the file, if the repository has it. A cached one needs no network."""
        from huggingface_hub import errors, hf_hub_download

        if cached := self._cached(name):
            return cached
        self._require_reachable()
        try:
            return Path(hf_hub_download(self.id, name, revision=self.revision))
        except Exception as error:  # the HTTP library, and so its errors, vary by version
            absent = isinstance(error, errors.EntryNotFoundError)
            if not absent or isinstance(error, errors.LocalEntryNotFoundError):
                raise self._failed(name, error) from error
        return None

    def _cached(self, name: str) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        cached = try_to_load_from_cache(self.id, name, revision=self.revision)
        return Path(cached) if isinstance(cached, str) else None

    def _ask(self, name: str) -> None:
        from huggingface_hub import get_hf_file_metadata, hf_hub_url

        url = hf_hub_url(self.id, name, revision=self.revision)
        get_hf_file_metadata(url, timeout=_HUB_TIMEOUT_SECONDS)

    def _failed(self, name: str, error: Exception) -> InputError:
        return InputError(
            f"cannot download {name!r:.120} of {self.id!r} ({reason(error)}); "
            "try again, or pass a checkpoint folder"
        )

    def _require_reachable(self) -> None:
        """Ask once, with a time limit: a download would keep retrying, and log each try."""
        from huggingface_hub import errors

        try:
            self._ask(CONFIG)
        except errors.RevisionNotFoundError as error:
            raise InputError(
                f"{self.id!r} has no revision {self.revision!r} on the Hugging Face Hub; "
                "after the id and an @, name one of its branches, tags or commits"
            ) from error
        except Exception as error:
            status = getattr(getattr(error, "response", None), "status_code", None)
            if status in (401, 403, 404):
                problem = (
                    f"the Hugging Face Hub offers no such model (HTTP {status}); "
                    "check the spelling, or run `hf auth login` if it is gated or private"
                )
            else:
                problem = (
                    f"the Hugging Face Hub cannot be reached ({reason(error)}); "
                    "check the network, or pass a checkpoint folder"
                )
            raise InputError(f"{self.id!r} is not a local path, and {problem}") from error


class HubName(str):
    """A model's name as it was given, which keeps the commit that its config came from.

    It goes wherever the `Model` goes, so any rank finds the weights of that same commit.
    """

    repo: HubRepo


def read_headers(path: Path) -> dict[str, Header]:
    with open_safetensors(path) as file:
        names = file.keys()
        slices = zip(names, map(file.get_slice, names), strict=True)
        return {name: Header(each.get_dtype(), each.get_shape()) for name, each in slices}
