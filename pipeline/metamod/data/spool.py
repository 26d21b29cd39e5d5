"""A sequence stored in a temporary file, so that a large source can be iterated several times in constant memory."""

import pickle
from collections.abc import Iterable, Iterator
from itertools import batched
from tempfile import SpooledTemporaryFile
from typing import Self

from metamod.errors import UserError

_BATCH_SIZE = 32
_MAX_BYTES_IN_MEMORY = 16 << 20


class Spool[T]:
    """Consumes `records` on entry, and deletes its file on exit."""

    def __init__(self, records: Iterable[T]) -> None:
        self._records = records
        self._count = 0

    def __enter__(self) -> Self:
        self._file = SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY)
        try:
            for batch in batched(self._records, _BATCH_SIZE):  # noqa: B911 (`strict` needs Python 3.13)
                self._file.write(pickle.dumps(batch))
                self._count += len(batch)
        except BaseException as error:
            self._file.close()
            if isinstance(error, RecursionError):
                raise UserError(f"a value near row {self._count + 1} is nested too deeply: flatten it") from None
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[T]:
        offset = 0
        for _ in range(0, self._count, _BATCH_SIZE):
            self._file.seek(offset)  # iterators share the file
            batch = pickle.load(self._file)
            offset = self._file.tell()
            yield from batch
