"""Reads an input file as bytes or as text, within size limits."""

import gzip
import io
import math
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import charset_normalizer

from genekin import _core
from genekin.errors import InputError
from genekin.runtime import memory
from genekin.runtime.locks import cached_property

MAX_FILE_BYTES = 4 * 2**30
"""Maximum file size after decompression: about 500 million values."""

_MAX_LINE_BYTES = 32 * 2**20
_MAX_COLUMNS = 1_000_000
# Below _MAX_LINE_BYTES, so a line over that limit always crosses a chunk boundary.
_CHUNK_BYTES = 2**19
_MAX_UNCHECKED_BYTES = 2**24
# A larger buffer grows only as `_read_chunks` finds that it fits in memory.
_MAX_PREALLOCATED_BYTES = 2**27
_HEAD_BYTES = 2**14
_NON_ASCII_BYTES = bytes(range(128, 256))
# What Excel and other programs write, the strictest first.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


@dataclass(frozen=True, eq=False)
class Source:
    """An input file, which may be gzipped.

    Parameters
    ----------
    path : Path
        The location of the file.
    """

    path: Path
    """The location of the file."""

    @property
    def name(self) -> str:
        """The file name, without its directory."""
        return self.path.name

    @property
    def suffix(self) -> str:
        """The file extension in lower case, ignoring a final `.gz`."""
        return Path(self.name.lower().removesuffix(".gz")).suffix

    @property
    def is_gzipped(self) -> bool:
        """Whether the content is compressed with gzip, whatever the file's name."""
        with self.open() as stream:
            return isinstance(stream, gzip.GzipFile)

    def read(self, max_bytes: int | None = None) -> bytes:
        """Return the decompressed content.

        Parameters
        ----------
        max_bytes : int, optional
            The maximum number of bytes to read. By default, all.

        Returns
        -------
        bytes

        Raises
        ------
        InputError
            If the file is unreadable, corrupt or too large.
        """
        with self.open() as stream:
            return stream.read(max_bytes) if max_bytes else b"".join(self._read_chunks(stream))

    @cached_property
    def head(self) -> str:
        """The start of the text, to recognize a format by; empty if the file is not text."""
        data = self.read(_HEAD_BYTES)
        if len(data) == _HEAD_BYTES:
            # End on a whole ASCII character: a truncated one would rule out the true encoding.
            is_utf_16 = b"\0" in data
            data = (
                data[: data.rfind(b"\0") // 2 * 2] if is_utf_16 else data.rstrip(_NON_ASCII_BYTES)
            )
        return _decode_text(data, [*_ENCODINGS, "latin_1"]) or ""

    def text(self) -> str:
        """Return the decoded content.

        Returns
        -------
        str
            Every line ending is LF.

        Raises
        ------
        InputError
            If the file is unreadable, corrupt, too large or not text in a supported encoding.
        """
        with self.open() as stream:
            text = _decode_text(self._join_lines(self._read_chunks(stream)), _ENCODINGS)
        if text is None:
            raise InputError(f"{self.name} is not text in a known encoding. Save it as UTF-8.")
        self._check_column_count(text)
        return text

    @contextmanager
    def open(self) -> "Iterator[BinaryIO | gzip.GzipFile]":
        """Open the decompressed content as a binary stream, to which no size limit applies.

        Yields
        ------
        binary file

        Raises
        ------
        InputError
            If the file is unreadable or corrupt.
        """
        try:
            with self.path.open("rb") as file:
                yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        except (OSError, EOFError, zlib.error) as error:
            cause = getattr(error, "strerror", None) or f"it is corrupt or truncated ({error})"
            raise InputError(f"cannot read {self.path}: {cause}") from None

    def _read_chunks(self, stream: "BinaryIO | gzip.GzipFile") -> Iterator[bytes]:
        """Check the size after each chunk: a small file may decompress to more than the memory."""
        byte_count, available_bytes = 0, None
        while chunk := stream.read(_CHUNK_BYTES):
            byte_count += len(chunk)
            if max(byte_count, self.path.stat().st_size) > MAX_FILE_BYTES:
                raise InputError(
                    f"{self.name} holds more than the limit of {MAX_FILE_BYTES >> 30} GiB"
                )
            if byte_count > _MAX_UNCHECKED_BYTES:
                available_bytes = available_bytes or memory.get_available_bytes()
                memory.require_memory(
                    memory.Need(3 * byte_count, memory.LARGE_FILE_REMEDY),
                    f"reading the start of {self.name}",
                    available_bytes,
                )
            yield chunk

    def _join_lines(self, chunks: Iterable[bytes]) -> bytes:
        """Concatenate `chunks`, and raise as soon as a line exceeds `_MAX_LINE_BYTES`."""
        buffer = io.BytesIO(_allocate_bytes(min(self.path.stat().st_size, _MAX_PREALLOCATED_BYTES)))
        line_bytes = 0
        for chunk in chunks:
            line_break = b"\n" if b"\n" in chunk else b"\r"
            line_end = chunk.find(line_break)
            line_bytes += len(chunk) if line_end < 0 else line_end
            if line_bytes > _MAX_LINE_BYTES:
                content = buffer.getvalue()[: buffer.tell()]
                line = 1 + (content.count(b"\n") or content.count(b"\r"))
                raise InputError(
                    f"{self.name}, line {line} is longer than the limit of "
                    f"{_MAX_LINE_BYTES >> 20} MiB. Export a table with one line for each gene."
                )
            if line_end >= 0:
                line_bytes = len(chunk) - chunk.rfind(line_break) - 1
            buffer.write(chunk)
        buffer.truncate()
        return buffer.getvalue()

    def _check_column_count(self, text: str) -> None:
        """Count fields only in lines that are long enough to exceed `_MAX_COLUMNS`."""
        start = 0
        while start + _MAX_COLUMNS <= len(text):
            end = text.rfind("\n", start, start + _MAX_COLUMNS)
            if end < 0:
                end = text.find("\n", start) % (len(text) + 1)
                separator_count = max(text.count(char, start, end) for char in "\t,;|")
                word_count = len(text[start:end].split(maxsplit=_MAX_COLUMNS))
                if max(separator_count + 1, word_count) > _MAX_COLUMNS:
                    line = 1 + text.count("\n", 0, start)
                    raise InputError(
                        f"{self.name}, line {line} has more than the limit of {_MAX_COLUMNS:,} "
                        "columns. Remove the empty columns, or keep fewer samples."
                    )
            start = end + 1


def _allocate_bytes(size: int) -> bytes:
    """Return unmapped zeros, which a `BytesIO` with the only reference overwrites in place."""
    _core.advise_huge_pages(zeros := bytes(size))
    return zeros


def _decode_text(data: bytes, encodings: list[str]) -> str | None:
    # The library's own ranking is for prose: in tables it often takes UTF-8's Greek for cp1252.
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=encodings, threshold=math.inf, preemptive_behaviour=False
    )
    match = min(matches, key=lambda match: encodings.index(match.encoding), default=None)
    if match is None:
        return None
    text = str(match).removeprefix("\ufeff")
    return None if "\0" in text else _normalize_line_endings(text)


def _normalize_line_endings(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
