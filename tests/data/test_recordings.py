import json
import pickle
import tracemalloc

import msgspec
import pytest

from metamod.answers import GRADER_VERSION
from metamod.data import decode_debate
from metamod.errors import UserError
from metamod.records import Debate, Item, Turn
from support.sources import read_error_message, read_source, write_file, write_rows


def build_record(name="d", **changes):
    rounds = [["<answer>2</answer>", "It is\u20283."], ["So the answer is 2.", "I agree."]]
    fields = {"id": name, "task": "t", "kind": "number", "question": "What is 1 + 1?", "choices": None, "gold": "2"}
    return fields | {"debaters": ["m", "m"], "rounds": rounds} | changes


def decode_turn(reply, **changes):
    return decode_debate(json.dumps(build_record(debaters=["m"], rounds=[[reply]], **changes)).encode()).rounds[0][0]


def list_answers(debate):
    return [[turn.answer for turn in turns] for turns in debate.rounds]


def list_ids(debates):
    return [debate.id for debate in debates]


def test_encoded_debate_round_trips():
    turns = [Turn("x", "B", 9, 4), Turn("<answer>A</answer>", None, 9, 0, "length", True)]
    question = {
        "id": "d",
        "task": "t",
        "kind": "choice",
        "text": "Q?",
        "choices": ("B", "A"),
        "gold": "A",
        "group": "g",
    }
    debate = Debate(**question, debaters=("m", "n"), rounds=[turns], grader=GRADER_VERSION)
    judged = msgspec.structs.replace(debate, item=Item(id="i", row=1, subject="s"), ended="consensus", skipped_rounds=2)
    assert [decode_debate(msgspec.json.encode(record)) for record in (debate, judged)] == [debate, judged]


@pytest.mark.parametrize("name", ["d.jsonl", "d.jsonl.gz", "d.json"])
def test_answers_are_extracted_and_token_counts_estimated(tmp_path, name):
    (debate,) = read_source(write_rows(tmp_path / name, [build_record()]), "debate.rounds=1")
    assert list_answers(debate) == [["2", "3"], ["2", None]]
    first, second = debate.rounds
    assert all(turn.estimated for turn in first + second)
    assert (first[0].input_tokens, first[0].output_tokens) == (4, 5)
    assert second[1].input_tokens == 4 + first[0].output_tokens + first[1].output_tokens


def test_explicit_reply_fields_are_used():
    reply = {"text": "<answer>2</answer>", "input_tokens": 30, "output_tokens": 7.0}
    assert decode_turn(reply) == Turn(reply["text"], "2", 30, 7)
    assert decode_turn(reply | {"output_tokens": None}).estimated
    assert decode_turn(reply | {"answer": "3.0"}).answer == "3"
    assert decode_turn(reply | {"answer": None}).answer is None
    assert decode_turn(reply | {"answer": "3"}, grader=GRADER_VERSION).answer == "3"
    assert decode_turn(reply | {"answer": "3"}, grader=GRADER_VERSION - 1).answer == "2"
    assert decode_turn(reply | {"answer": "2", "finish_reason": "length"}) == Turn(reply["text"], None, 30, 7, "length")
    assert decode_turn(None) == Turn("", None)


def test_record_requires_only_question_gold_and_rounds(tmp_path):
    record = {"question": "Where?", "choices": ["Ulm", "Rome"], "gold": "Rome", "rounds": [["(B)", "(A)"]]}
    (debate,) = read_source(write_rows(tmp_path / "mine.jsonl", [record]))
    assert (debate.task, debate.kind, debate.gold, debate.debaters) == ("mine", "choice", "B", ("unknown",) * 2)


def test_debates_may_differ_in_length_and_size(tmp_path):
    rows = [build_record("a"), build_record("b", debaters=["m"] * 3, rounds=[["1", "2", "3"]] * 5)]
    recording = read_source(write_rows(tmp_path / "d.jsonl", rows))
    assert [(len(debate.debaters), len(debate.rounds)) for debate in recording] == [(2, 2), (3, 5)]


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"rounds": [["1", "2"], ["1"]]}, "debate 'bad' has 2 debaters, but its rounds have [2, 1] replies"),
        ({"rounds": []}, "debate 'bad' has 2 debaters"),
        ({"rounds": [["1", {"content": "2"}]]}, "`text`"),
        ({"ended": "consensus", "unplayed": 2}, "debate 'bad' ended early (consensus)"),
        ({"gold": None}, "debate 'bad' has no gold answer"),
        ({"gold": "many"}, "not of the kind number"),
    ],
)
def test_invalid_debate_is_rejected_when_file_is_opened(tmp_path, changes, expected_message):
    message = read_error_message(write_rows(tmp_path / "d.jsonl", [build_record(), build_record("bad", **changes)]))
    assert "d.jsonl, line 2" in message and expected_message in message


def test_directory_skips_only_truncated_last_lines(tmp_path):
    complete_line = json.dumps(build_record("a"), ensure_ascii=False).encode()
    truncated_line = complete_line[: complete_line.index("\u2028".encode()) + 1]
    write_file(tmp_path / "1.jsonl", b"\xef\xbb\xbf" + complete_line + b"\r\n\n" + truncated_line)
    write_file(tmp_path / "2.jsonl", truncated_line)
    write_file(tmp_path / "3.jsonl", json.dumps(build_record("b")))
    write_file(tmp_path / "4.jsonl", "")
    write_file(tmp_path / "manifest.json", "{}")
    (tmp_path / "earlier").mkdir()
    write_rows(tmp_path / "earlier" / "old.jsonl", [build_record("old")])
    recording = read_source(tmp_path)
    assert (list_ids(recording), recording.size, recording.dropped) == (["a", "b"], 2, {"truncated last line": 2})
    write_file(tmp_path / "4.jsonl", complete_line + b"\n" + complete_line[:50] + b"\n" + complete_line)
    assert "4.jsonl, line 2: not a recorded debate" in read_error_message(tmp_path)


def test_directory_without_debates_is_rejected(tmp_path):
    assert "contains no debates" in read_error_message(tmp_path)
    write_rows(tmp_path / "q.jsonl", [{"question": "Q?", "answer": 1}])
    assert "q.jsonl, line 1: not a recorded debate" in read_error_message(tmp_path)


def test_shared_ids_are_made_unique_and_duplicates_dropped(tmp_path):
    recording = read_source(
        write_rows(
            tmp_path / "d.jsonl", [build_record("a"), build_record("a", gold="3"), build_record("b"), build_record("b")]
        )
    )
    assert [name.partition("~")[:2] for name in list_ids(recording)] == [("a", "~"), ("a", "~"), ("b", "")]
    assert len(set(list_ids(recording))) == recording.size == 3 and recording.dropped == {"duplicate": 1}


def test_larger_limit_extends_smaller_one(tmp_path):
    path = write_rows(tmp_path / "d.jsonl", [build_record(f"d{index}") for index in range(30)])
    small, large = read_source(path, "data.limit=3"), read_source(path, "data.limit=10")
    assert (small.size, large.size, len(list_ids(large))) == (3, 10, 10) and set(list_ids(small)) < set(list_ids(large))
    assert list_ids(read_source(path, "data.limit=10", seed=1)) != list_ids(large)


def test_digest_depends_only_on_selected_debates(tmp_path):
    rows = [build_record(f"d{index}") for index in range(10)]
    small = read_source(write_rows(tmp_path / "a.jsonl", rows), "data.limit=3")
    selected_rows = [row for row in rows if row["id"] in list_ids(small)]
    assert read_source(write_rows(tmp_path / "b.jsonl.gz", selected_rows), seed=5).digest == small.digest
    assert (
        read_source(
            write_rows(tmp_path / "c.jsonl", [*selected_rows[:2], selected_rows[2] | {"rounds": [["1", "2"]]}])
        ).digest
        != small.digest
    )


def test_pickled_reader_tolerates_appends_and_rejects_edits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write_rows(tmp_path / "d.jsonl", [build_record("a")])
    read = pickle.loads(pickle.dumps(read_source("d.jsonl").read))
    monkeypatch.chdir(tmp_path.parent)
    write_rows(path, [build_record("a"), build_record("b")])
    assert list_ids(read()) == list_ids(read()) == ["a"]
    write_rows(path, [build_record("b")])
    with pytest.raises(UserError, match="changed while it was in use"):
        list(read())


def test_debates_are_not_loaded_into_memory(tmp_path):
    reply = {"text": "word " * 10_000, "answer": "2"}
    path = write_rows(
        tmp_path / "d.jsonl", [build_record(f"d{index}", rounds=[[reply, reply]]) for index in range(100)]
    )
    read_source(path)  # exclude imports from the measurement
    tracemalloc.start()
    count = sum(1 for _ in read_source(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 100 and peak < path.stat().st_size / 5


def build_chat(*replies):
    return [
        {"role": role, "content": text}
        for reply in replies
        for role, text in (("user", "Say (D)."), ("assistant", reply))
    ]


def test_du_log_is_imported(tmp_path):
    prompt = (
        "Can you answer the following question as accurately as possible? Rank: which?: A) x, y, B) y, x, C) no "
        "Explain your answer, putting the answer in the form (X) at the end of your response."
    )
    log = {
        prompt: [[build_chat("(A)", "(B)"), build_chat("(B)", "(B)")], "B"],
        "How many?": [[build_chat(r"\boxed{1200}"), build_chat(r"\boxed{7}")], "2 * 600 = 1200\n#### 1,200"],
    }
    choice, number = read_source(write_file(tmp_path / "du.json", json.dumps(log)))
    assert (choice.text, choice.choices, choice.gold) == ("Rank: which?", ("x, y", "y, x", "no"), "B")
    assert list_answers(choice) == [["A", "B"], ["B", "B"]]
    assert (number.kind, number.gold, list_answers(number)) == ("number", "1200", [["1200", "7"]])
    uneven = write_file(tmp_path / "du.json", json.dumps({"Q?": [[build_chat("1", "1"), build_chat("1")], "1"]}))
    assert "the chats on 'Q?' have [2, 1] replies" in read_error_message(uneven)


@pytest.mark.parametrize("name", ["mallm.json", "mallm.jsonl"])
def test_mallm_log_is_imported(tmp_path, name):
    memories = [(1, "p", "It is.", "A) Yes"), (1, "q", "The answer is B.", None), (2, "p", "Hm.", "A) Yes")]
    record = {
        "dataset": "exp/quiz.json",
        "exampleId": "e1",
        "personas": [{"agentId": agent, "model": f"model-{agent}"} for agent in "pq"],
        "input": ["Is it?\n\nA) Yes\nB) No"],
        "context": ["Some facts."],
        "references": ["B) No"],
        "globalMemory": [
            dict(zip(("turn", "agent_id", "message", "solution"), memory, strict=True))
            for memory in [*memories, (2, "p", "[AGREE]", "B) No")]
        ],
    }
    (debate,) = read_source(write_rows(tmp_path / name, [record]))
    assert (debate.id, debate.task, debate.debaters) == ("e1", "quiz", ("model-p", "model-q"))
    assert (debate.text, debate.choices, debate.gold) == ("Some facts.\n\nIs it?", ("Yes", "No"), "B")
    assert list_answers(debate) == [["A", "B"], ["B", None]]


ROLLOUT_TRAIN, ROLLOUT_TEST = "train-test-0a1b-0123abcd.jsonl", "test-train-0a1b-0123abcd.jsonl"


@pytest.mark.parametrize(
    ("train_name", "test_name"),
    [
        (ROLLOUT_TRAIN, ROLLOUT_TEST),
        (f"copy of {ROLLOUT_TRAIN}.gz", f"copy of {ROLLOUT_TEST}.gz"),
        ("quiz.train.jsonl", "quiz.test.jsonl"),
        ("Train.json", "Test.json"),
    ],
)
def test_directory_without_manifest_keeps_its_splits(tmp_path, train_name, test_name):
    for name, debate_id in {train_name: "train", test_name: "test", "contest.jsonl": "unmarked"}.items():
        write_rows(tmp_path / name, [build_record(debate_id)])
    for split, other_split in (("train", "test"), ("test", "train")):
        selected = read_source(tmp_path, split=split)
        assert set(list_ids(selected)) == {split, "unmarked"}
        assert selected.dropped == {f"file of the {other_split} split": 1}


def test_rollout_test_split_is_rejected_for_training(tmp_path):
    path = write_rows(tmp_path / ROLLOUT_TEST, [build_record()])
    for source in (tmp_path, path):
        assert "only a rollout's test split" in read_error_message(source, split="train")
        assert read_source(source, split="test").size == 1


@pytest.mark.parametrize(("name", "split"), [(ROLLOUT_TRAIN, "test"), ("driving_test.jsonl", "train")])
def test_single_split_that_cannot_leak_is_accepted(tmp_path, name, split):
    write_rows(tmp_path / name, [build_record()])
    assert read_source(tmp_path, split=split).size == 1
