"""The directory that holds one model's cached decisions."""

from pathlib import Path
from typing import Any

from metamod.manifest import FILE_NAME, iterate_manifests, list_models, remove_endpoints
from metamod.runtime.stage_directory import Stage, lock_directory, write_manifest
from metamod.settings import Settings
from metamod.utils.hashing import compute_digest


def find_cache_stage(settings: Settings, key: dict[str, Any]) -> Stage:
    return Stage.find(settings.out, "decisions", Path(key["model"]).name, key)


def open_cache_directory(settings: Settings, key: dict[str, Any]) -> Path:
    """Return the directory for the decisions of `key`. Its manifest records which server gave them."""
    stage = find_cache_stage(settings, key)
    if (stage.path / FILE_NAME).exists():
        return stage.path
    with lock_directory(stage.path):
        if not (stage.path / FILE_NAME).exists():
            has_decisions = (stage.path / "decisions.jsonl").exists()
            stored_key = _find_stored_key(settings, key) if has_decisions else key
            write_manifest(Stage(stage.path, stored_key, complete=True), settings)
    return open_cache_directory(settings, key)


def _find_stored_key(settings: Settings, key: dict[str, Any]) -> dict[str, Any]:
    """Return `key` with the server of the earliest result that used it. Release 0.1.0 wrote no manifest here."""
    results = [entry for stage in ("eval", "judge") for entry in iterate_manifests(Path(settings.out, stage))]
    for _, manifest in sorted(results, key=lambda result: (result[0] / FILE_NAME).stat().st_mtime):
        for model in list_models(manifest.key):
            if compute_digest(remove_endpoints(model)) == compute_digest(remove_endpoints(key)):
                return model
    return key
