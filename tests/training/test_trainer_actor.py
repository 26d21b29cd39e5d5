import sys
from pathlib import Path

import pytest

from metamod.training.trainer_actor import Failure


def test_full_disk_is_reported_when_log_is_unwritable(monkeypatch):
    full_device = Path("/dev/full").open("w")  # noqa: SIM115
    monkeypatch.setattr(sys, "stderr", full_device)
    with pytest.raises(RuntimeError) as raised:
        try:
            Path("/dev/full").write_text("weights")
        except OSError as error:
            raise RuntimeError("unexpected pos 64 vs 0") from error
    failure = Failure.from_exception(raised.value)
    assert failure.is_user_error and failure.cause.startswith("the disk is full")
    with pytest.raises(OSError):
        full_device.close()
