"""Tables show the labels of verdicts, while JSON and CSV files keep the stored values."""

import pytest

from support.debates import build_debate, write_debates

LABELS = {"within noise": "not significant", "uses the gold": "oracle upper bound"}


@pytest.mark.parametrize(("stem", "sweep_arguments"), [("results", []), ("comparison", ["-m", "seed=0,1"])])
def test_only_tables_show_labels(metamod, tmp_path, stem, sweep_arguments):
    path = write_debates(tmp_path / "debates.jsonl", [build_debate([["4", "5", "5"], ["4", "4", "4"]])])
    result = metamod("eval", *sweep_arguments, f"data.test={path}", "eval.policies=[vote@0,vote,oracle]")
    texts = {suffix: (result.directory / f"{stem}.{suffix}").read_text() for suffix in ("md", "tex", "json", "csv")}
    for stored_value, label in LABELS.items():
        for table in (result.err, texts["md"], texts["tex"]):
            assert label in table and stored_value not in table
        for data in (texts["json"], texts["csv"]):
            assert stored_value in data and label not in data
