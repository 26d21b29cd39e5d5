"""Presents results in the terminal, as exported tables, in W&B and as report.html."""
