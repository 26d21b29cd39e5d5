"""Process-wide tuning, for the driver and for each Ray worker. It must run before torch is imported."""

import gc
import os


def configure_process() -> None:
    # At the default threshold, the collector repeatedly traverses the million objects that torch imports.
    gc.set_threshold(50_000)
    # torch's threads spin for milliseconds between operations, which on a shared core slows them tenfold.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    # Huge pages for large CPU tensors, whose allocation otherwise takes a page fault every 4 KB.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
