"""Checks that run before a command spends anything: settings without effect, and every job of a sweep."""
