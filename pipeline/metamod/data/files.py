"""Opens plain and gzipped files, and rejects those that exceed the size limits."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from gzip import BadGzipFile
from pathlib import Path
from typing import IO, AnyStr

from isal import igzip, isal_zlib

from metamod.errors import UserError

MB = 1 << 20
MAX_RECORD_SIZE = 64 * MB
MAX_FILE_SIZE = 1024 * MB
MAX_COMPRESSION_RATIO = 500  # the ratio of prose is 3 to 10, and deflate's maximum is 1,032
MAX_BLANK_LINES = 1 << 20  # the row count of a spreadsheet
_PROBE_SIZE = 1 << 16


def get_suffix(path: Path) -> str:
    """Return the lower-case suffix of `path`, ignoring a final `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def get_stem(path: Path) -> str:
    return Path(path.stem).stem if is_gzipped(path) else path.stem


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    try:
        with path.open("rb") as file:
            if not is_gzipped(path):
                yield file
                return
            max_size = _PROBE_SIZE * MAX_COMPRESSION_RATIO
            if len(isal_zlib.decompressobj(wbits=31).decompress(file.read(_PROBE_SIZE), max_size)) == max_size:
                raise UserError(f"{path} expands over {MAX_COMPRESSION_RATIO} times: decompress and check it")
            file.seek(0)
            yield io.BufferedReader(igzip.IGzipFile(fileobj=file), MB)  # type: ignore[no-untyped-call]
    except (EOFError, BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
        raise UserError(
            f"{path} is not a valid gzip file ({error}): copy it again, or remove .gz from its name"
        ) from None
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror or error}") from None


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[IO[str]]:
    """Open `path` with universal newlines. If `encoding` is None, use that of a byte-order mark, or else UTF-8."""
    with open_bytes(path) as file:
        try:
            text = io.TextIOWrapper(file, encoding or json.detect_encoding(file.peek(4)))
        except LookupError:
            raise UserError(f"there is no encoding {encoding}: set data.file.encoding to one like cp1252") from None
        try:
            yield text
        except UnicodeError as error:
            raise UserError(
                f"{path} is not {text.encoding} text ({error}): save it as UTF-8, "
                "or set data.file.encoding (cp1252 for Excel on Western Windows)"
            ) from None


def read_lines[AnyStr: (bytes, str)](file: IO[AnyStr], path: Path) -> Iterator[tuple[int, AnyStr]]:
    """Yield `(line_number, line)` with the line terminator, and buffer at most `MAX_RECORD_SIZE`."""
    last_nonblank = 0
    for number, line in enumerate(iter(partial(file.readline, MAX_RECORD_SIZE + 1), file.read(0)), 1):
        if len(line) > MAX_RECORD_SIZE:
            raise UserError(
                f"{path}, line {number} is over the limit of {MAX_RECORD_SIZE // MB} MB: write one record per line"
            )
        if not line.isspace():
            last_nonblank = number
        elif number - last_nonblank > MAX_BLANK_LINES:
            raise UserError(f"{path} has over {MAX_BLANK_LINES:,} blank lines after line {last_nonblank}: delete them")
        yield number, line


def read_all[AnyStr: (bytes, str)](file: IO[AnyStr], path: Path) -> AnyStr:
    blocks, size = [], 0
    while block := file.read(MB):
        blocks.append(block)
        size += len(block)
        validate_size(size, path)
    return block.join(blocks)


def validate_file_size(path: Path) -> None:
    """Reject an oversized file before any row is parsed. Decompression alone is far cheaper than parsing."""
    with open_bytes(path) as file:
        if not is_gzipped(path):
            validate_size(path.stat().st_size, path)
            return
        size = 0
        while block := file.read(MB):
            size += len(block)
            validate_size(size, path)


def validate_size(size: int, path: Path) -> None:
    if size > MAX_FILE_SIZE:
        raise UserError(f"{path} exceeds the limit of {MAX_FILE_SIZE // MB} MB uncompressed: split it")


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"
