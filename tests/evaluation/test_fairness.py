"""What must not be pooled, tested on, or taken from an earlier run."""

from metamod.evaluation.results import Results
from metamod.moderator.metadata import ModeratorMetadata
from support.debates import build_debate, write_debates
from support.jsonl import read_jsonl
from support.moderators import save_metadata

UNANIMOUS_ROUNDS = [["4", "4"]] * 2


def build_sums_overrides(server):
    return [*server.overrides(), "data.test=sums", "data.limit=4", "debate.n=2", "debate.rounds=2"]


def test_one_model_at_two_temperatures_is_two_backbones(metamod, server):
    result = metamod(
        "eval", *build_sums_overrides(server), "eval.policies=vote", "eval.backbones=[{model:scripted,temperature:0}]"
    )
    rows = Results.load(result.directory).rows
    assert [(row["backbone"], row["debates"]) for row in rows] == [("scripted", 4), ("scripted #2", 4)]


def test_direct_baseline_keeps_its_own_prompt(metamod, server):
    metamod(
        "eval",
        *build_sums_overrides(server),
        "eval.policies=[vote,direct]",
        "debate.opening_prompt='Think long. {question}'",
    )
    assert sum("Do not explain" in prompt for prompt in server.prompts) == 4


def test_question_in_a_trained_group_is_not_tested(metamod, tmp_path):
    train = write_debates(
        tmp_path / "train.jsonl", [build_debate(UNANIMOUS_ROUNDS, id=f"q{n}", group=f"g{n}") for n in range(3)]
    )
    test = write_debates(
        tmp_path / "test.jsonl", [build_debate(UNANIMOUS_ROUNDS, id=f"p{n}", group=f"g{n}") for n in range(5)]
    )
    result = metamod("eval", f"data.train={train}", f"data.test={test}", "eval.policies=logistic")
    assert Results.load(result.directory).rows[0]["debates"] == 2


def test_continued_training_inherits_the_base_fingerprints(metamod, tmp_path, server):
    earlier = build_debate(UNANIMOUS_ROUNDS, id="earlier")
    base = save_metadata(tmp_path / "base", trained_on=[earlier])
    train = write_debates(tmp_path / "train.jsonl", [build_debate(UNANIMOUS_ROUNDS, id=f"q{n}") for n in range(3)])
    result = metamod("dataset", f"data.train={train}", *server.overrides("moderator", base))
    assert earlier.fingerprint in ModeratorMetadata.load(result.directory).fingerprints


def test_line_order_does_not_change_the_policies(metamod, tmp_path):
    test = write_debates(
        tmp_path / "test.jsonl",
        [build_debate(UNANIMOUS_ROUNDS[:1], id="short"), build_debate(UNANIMOUS_ROUNDS, id="long")],
    )
    result = metamod("eval", f"data.test={test}", "eval.policies=vote@each")
    assert [(row["policy"], row["debates"]) for row in Results.load(result.directory).rows] == [
        ("vote@0", 2),
        ("vote", 2),
    ]


def test_rollout_directory_gives_only_the_requested_split(metamod, server):
    rollout = metamod("rollout", *build_sums_overrides(server), "data.train=sums").directory
    result = metamod("eval", f"data.test={rollout}", "eval.policies=vote")
    (test_path,) = rollout.glob("test-*.jsonl")
    outcomes = read_jsonl(result.directory / "outcomes.jsonl")
    assert {outcome["id"] for outcome in outcomes} == {debate["id"] for debate in read_jsonl(test_path)}


def test_edit_to_a_policy_import_changes_the_stage_key(metamod, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "policy.py").write_text("from own_rules import stop\n")
    (rules := tmp_path / "own_rules.py").write_text(
        "from metamod.records import Decision\ndef stop(state): return Decision(True, '4')\n"
    )
    test = write_debates(tmp_path / "test.jsonl", [build_debate(UNANIMOUS_ROUNDS)])
    arguments = "eval", f"data.test={test}", f"eval.policies={tmp_path}/policy.py:stop"
    first = metamod(*arguments).directory
    assert metamod(*arguments).directory == first
    rules.write_text(rules.read_text().replace("4", "5"))
    assert metamod(*arguments).directory != first


def test_files_of_one_name_in_two_directories_are_two_tasks(metamod, server, tmp_path):
    files = [tmp_path / task / "test.csv" for task in ("easy", "hard")]
    for size, file in enumerate(files, 1):
        file.parent.mkdir()
        file.write_text("question,answer\n" + "".join(f"What is {n} + {size}?,{n + size}\n" for n in range(size)))
    result = metamod("eval", *server.overrides(), "data.test=[{},{}]".format(*files), "eval.policies=vote")
    assert {row["task"]: row["debates"] for row in Results.load(result.directory).rows} == {
        "easy-test": 1,
        "hard-test": 2,
    }
