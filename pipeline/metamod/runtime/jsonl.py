"""An append-only JSON Lines file that survives a crash: an incomplete line is skipped, and its work is redone."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from metamod.runtime.stage_directory import write_atomically

_SYNC_INTERVAL = 1.0  # seconds
_encoder = msgspec.json.Encoder()


@dataclass(frozen=True)
class JsonlStore[Record]:
    """A missing file reads as empty. A writer must hold the directory's lock."""

    path: Path
    record_type: type[Record]  # a type with only some of the fields reads faster

    def __iter__(self) -> Iterator[Record]:
        return (record for _, _, record in self.scan_lines())

    def scan_lines(self) -> Iterator[tuple[int, bytes, Record]]:
        """Yield the offset, the bytes and the record of each valid line."""
        if not self.path.exists():
            return
        decode, offset = msgspec.json.Decoder(self.record_type).decode, 0
        with self.path.open("rb") as file:
            for line in file:
                try:
                    if line.endswith(b"\n"):
                        yield offset, line, decode(line)
                except msgspec.DecodeError, UnicodeDecodeError:
                    pass
                offset += len(line)

    def read_lines_at(self, offsets: Iterable[int]) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            for offset in offsets:
                file.seek(offset)
                yield file.readline()

    @contextmanager
    def open_appender(self) -> Iterator[Callable[[Record], None]]:
        """Remove an incomplete last line, and yield a function that appends one record."""
        with self.path.open("ab", buffering=0) as file:
            file.truncate(self._get_complete_size())
            sync_time = time.monotonic()

            def append_record(record: Record) -> None:
                nonlocal sync_time
                line, offset = _encoder.encode(record) + b"\n", file.seek(0, os.SEEK_END)
                try:
                    while line:  # a nearly full disk accepts a partial write before it fails
                        line = line[file.write(line) :]
                except BaseException:
                    file.truncate(offset)
                    raise
                if time.monotonic() - sync_time > _SYNC_INTERVAL:
                    os.fsync(file.fileno())
                    sync_time = time.monotonic()

            yield append_record
            os.fsync(file.fileno())

    def replace_records(self, records: Iterable[Record]) -> None:
        write_atomically(self.path, _encoder.encode_lines(records))

    def _get_complete_size(self) -> int:
        with self.path.open("rb") as file:
            size = self.path.stat().st_size
            if size and os.pread(file.fileno(), 1, size - 1) == b"\n":
                return size
            return sum(len(line) for line in file if line.endswith(b"\n"))
