"""A file or pipe, compressed or not, as blocks of whole lines."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any

import pyarrow as pa

from ingest.errors import WalltimeError

BLOCK_CHARACTERS = 16 << 20
MAX_LINE_CHARACTERS = 16 << 20  # Slurm itself takes a submit line of at most 2 MB
MAX_FIELDS = 1000  # sacct has about 125


def _only_member(stream: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(stream)
    names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
    if len(names) != 1:
        raise WalltimeError("is a workbook or an archive of several files. Save one as CSV")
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


def line_blocks(start: str, rest: IO[str]) -> Iterator[str]:
    """`start`, which was read from `rest` already, and all that follows it."""
    while block := start + rest.read(BLOCK_CHARACTERS):
        block += rest.readline(MAX_LINE_CHARACTERS)
        if len(block) - block.rfind("\n", 0, -1) > MAX_LINE_CHARACTERS:
            raise WalltimeError(f"has a line of more than {MAX_LINE_CHARACTERS:,} characters")
        yield block
        start = ""
