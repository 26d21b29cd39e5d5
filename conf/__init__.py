"""Hydra groups and presets, shipped as `metamod.conf`."""
