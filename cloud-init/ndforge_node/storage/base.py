"""What checkpoints and staging need from storage, and the ways a transfer fails."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class StorageError(OSError):
    """Storage gave no answer. That says nothing about what it holds."""


class HttpStatusError(StorageError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class DataError(Exception):
    """The data itself is missing or damaged."""


class Stored(NamedTuple):
    size: int
    modified: int  # in seconds, by the storage's clock


class Storage(Protocol):
    """Keys are relative paths. Every method raises OSError when it cannot do its job."""

    location: str  # safe to print

    def scan(self, folder: str) -> dict[str, Stored]:
        """Every file below a folder, by its path from there. An absent folder is empty."""

    def read(self, key: str) -> bytes | None:
        """None if there is no such file."""

    def create(self, key: str, content: bytes) -> bool:
        """Write a small file, whole and durably. False if it exists: the first writer wins.

        When a reply is lost and the request repeated, that first writer was the caller.
        """

    def delete(self, key: str) -> None:
        """Delete a file, if it exists."""

    def clear(self, folder: str) -> None:
        """Delete a folder, if it exists."""

    def upload(self, source: Path, folder: str) -> None:
        """Copy a local tree durably, following its links."""

    def download(self, folder: str, target: Path) -> None:
        """Copy the files that the target lacks. Each gets its stored time once it is whole."""


def in_parallel(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """Hashing, copying and requests all release the interpreter's lock."""
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(work, items))
