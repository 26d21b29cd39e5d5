"""Utilities that do not depend on debates."""
