"""A file or pipe, compressed or not, as blocks of whole lines."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import IO, Any, TypeVar

import pyarrow as pa

from ingest.errors import WalltimeError

BLOCK_CHARACTERS = 16 << 20
MAX_LINE_CHARACTERS = 16 << 20  # Slurm itself takes a submit line of at most 2 MB
MAX_FIELDS = 1000  # sacct has about 125
MAX_CHARACTERS_WITHOUT_RECORD = 256 << 20  # in JSON, a job with 20,000 steps
MAX_LINES_WITHOUT_RECORD = 3_000_000  # a spreadsheet can end in a million empty rows

Batch = TypeVar("Batch", bound=Sized)


def _only_member(stream: IO[bytes]) -> IO[bytes]:
    try:
        return _open_only_member(zipfile.ZipFile(stream))
    except RuntimeError as error:  # as zipfile reports a password, or a feature that it lacks
        raise WalltimeError(f"is a zip that must be unpacked first: {error}") from None


def _open_only_member(archive: zipfile.ZipFile) -> IO[bytes]:
    names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
    if len(names) != 1:
        raise WalltimeError("is a workbook or an archive of several files. Save one as CSV")
    # With any other method, zipfile unpacks each piece whole, however large it turns out.
    if archive.getinfo(names[0]).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise WalltimeError("is a zip that must be unpacked first: its method is not deflate")
    return archive.open(names[0])


_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda stream: pa.CompressedInputStream(stream, "zstd"),
    b"PK\x03\x04": _only_member,
}


def decompressed(stream: io.BufferedReader) -> io.BufferedReader:
    for magic, opener in _DECOMPRESSORS.items():
        if stream.peek(8).startswith(magic):
            return io.BufferedReader(opener(stream))
    return stream


def as_text(stream: io.BufferedReader) -> IO[str]:
    """Bytes that are not UTF-8 keep their width here, and end as `?`, as Slurm records them."""
    return io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)[:4]), "surrogateescape")


class LineBlocks:
    """Hands a text to a reader in blocks, for as long as the reader finds records in them."""

    def __init__(self, rest: IO[str]) -> None:
        self._rest = rest
        self._characters = 0  # since the last record
        self._lines = 0

    def starting_with(self, start: str) -> Iterator[str]:
        """`start`, which was read from the text already, and all that follows it."""
        while block := start + self._rest.read(BLOCK_CHARACTERS):
            block += self._rest.readline(MAX_LINE_CHARACTERS)
            if len(block) - block.rfind("\n", 0, -1) > MAX_LINE_CHARACTERS:
                raise WalltimeError(f"has a line of more than {MAX_LINE_CHARACTERS:,} characters")
            self._count(block)
            yield block
            start = ""

    def watching(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Pass on what the reader makes of the blocks, and note when it finds records."""
        for batch in batches:
            if len(batch):
                self._characters = 0
                self._lines = 0
            yield batch

    def _count(self, block: str) -> None:
        self._characters += len(block)
        self._lines += block.count("\n")
        if self._characters > MAX_CHARACTERS_WITHOUT_RECORD:
            raise WalltimeError(f"has no record in {MAX_CHARACTERS_WITHOUT_RECORD:,} characters")
        if self._lines > MAX_LINES_WITHOUT_RECORD:
            raise WalltimeError(
                f"has more than {MAX_LINES_WITHOUT_RECORD:,} lines in a row that are empty, or "
                "are no records"
            )
