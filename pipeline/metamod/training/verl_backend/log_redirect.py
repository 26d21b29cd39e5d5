"""Redirect stdout and stderr to the job's log file. verl imports this module in each of its processes."""

import os
from pathlib import Path

from metamod.training.trainer_actor import LOG_PATH_VARIABLE

with Path(os.environ[LOG_PATH_VARIABLE]).open("ab") as log_file:
    for descriptor in (1, 2):
        os.dup2(log_file.fileno(), descriptor)
