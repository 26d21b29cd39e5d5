"""Validates every job of a sweep before the first one runs."""

from collections.abc import Sequence

from msgspec.structs import replace

from metamod.commands import import_command
from metamod.commands.preflight.unused import reject_unused_settings
from metamod.commands.preflight.usage import Usage
from metamod.errors import UserError
from metamod.runtime.console import suppress_output
from metamod.runtime.ray_session import prepare_environment
from metamod.settings import Settings
from metamod.settings.dry_run import open_preview
from metamod.settings.sweep import Sweep, label_job_errors


def validate_sweep(command: str, overrides: Sequence[str], sweep: Sweep) -> None:
    """Raise `UserError` for the first job that is certain to fail."""
    reject_unused_settings(overrides, [Usage(command, job.settings) for job in sweep.jobs])
    if sweep.launcher != "basic" and any(job.settings.cost.limit is not None for job in sweep.jobs):
        raise UserError(
            f"cost.limit covers all jobs of a sweep, but hydra/launcher={sweep.launcher} runs them in separate "
            "processes: use the default launcher, or remove cost.limit"
        )
    for job in sweep.jobs:
        with label_job_errors(job.label):
            validate_job(command, job.settings, sweep.is_local)


def validate_job(command: str, settings: Settings, is_local: bool, **options: object) -> None:
    """A silent dry run opens the sources, and resolves the models, prices, policies and custom functions."""
    prepare_environment(settings.ray)
    validates_resources = is_local and not settings.dry_run
    with (
        suppress_output(),
        open_preview(allows_missing_downloads=settings.dry_run, validates_resources=validates_resources),
    ):
        import_command(command)(replace(settings, dry_run=True), **options)
