"""Write `format_1.tar.xz`: a working directory in which release e498ea3 has run every command.

The archive is frozen. To reproduce it, run this file with that release's interpreter, and its `tests/` on PYTHONPATH.
"""

import json
import os
import random
import re
import shutil
import subprocess
import sys
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from metamod.moderator.prompt import Templates
from support.moderators import on_agreement
from support.server import guess

WORKING_DIRECTORY = Path("/tmp/metamod-release")
PORT = 18431


def select_endpoint(section, model):
    return [f"{section}.backend=openai", f"{section}.base_url=http://127.0.0.1:{PORT}/v1", f"{section}.model={model}"]


DEBATERS = select_endpoint("debaters", "scripted")
TRAINING = [
    *DEBATERS,
    "data.train=[train.csv]",
    "data.test=[test.csv]",
    "data.validation=0.25",
    "moderator.model=tiny",
    "moderator.view=digest",
    "moderator.max_prompt_tokens=384",
    "moderator.max_tokens=12",
    "train={steps: 6, batch: 4, checkpoint_every: 2, learning_rate: 3e-3, precision: fp32}",
    "train.warm={enabled: true, steps: 80, batch: 4, learning_rate: 2e-2}",
]
PROMPTED = select_endpoint("moderator", "prompted")
COMMANDS = {
    "rollout": ["rollout", *DEBATERS, "data.train=[train.csv]", "data.test=[test.csv]"],
    "rollout_choices": ["rollout", *DEBATERS, "data.test=[choices.jsonl]", "debate.n=2", "debate.rounds=2"],
    "rollout_reflection": ["rollout", *DEBATERS, "data.test=[sums]", "data.limit=3", "debate.protocol=reflection"],
    "rollout_mixed": [
        "rollout", *select_endpoint("debaters", "[ann,bob]"), "data.test=[test.csv]", "debate.n=2", "seed=7",
        "debaters.temperature=1.0", "+debaters.options.top_k=20",
    ],
    "eval_prompted": ["eval", *DEBATERS, *PROMPTED, "data.test=[test.csv]", "eval.policies=[fixed,prompted,judge]"],
    "judge": [
        "judge", *select_endpoint("debaters", "[ann,bob,cy]"), "judge.model=chief", "data.test=[items.jsonl]",
    ],
    "ask": ["ask", "--file", "sums", *DEBATERS, *PROMPTED, "data.limit=4", "policy=prompted"],
    "dataset": ["dataset", *TRAINING],
    "train": ["train", *TRAINING],
    "eval_trained": ["eval", *TRAINING, "eval.policies=[vote,warm,moderator]"],
    "train_calibrated": ["train", *TRAINING, "preset=lookahead"],
    "eval_calibrated": ["eval", *TRAINING, "preset=lookahead"],
    "train_on_recording": ["train", *TRAINING, "data.train=[recorded.jsonl]", "data.test=[]", "train.steps=2"],
    "train_interrupted": ["train", *TRAINING, "data.test=[]", "reward.function=reward.py:compute_reward"],
}  # fmt: skip
REWARD_SOURCE = """import os
import zlib
from itertools import count

call_counter = count(1)


def compute_reward(data_source, solution_str, ground_truth, extra_info):
    if next(call_counter) > float(os.environ.get("REWARD_CALL_LIMIT", "inf")):
        raise OverflowError("REWARD_CALL_LIMIT is exceeded")
    return zlib.crc32(solution_str.encode()) / 2**32
"""
REWARD_CALL_LIMIT = 2 * 9 * 4 + 3 * 4 * 8 + 1  # two validations and three steps


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        choice = {"message": {"content": generate_reply(body)}, "finish_reason": "stop"}
        usage = {"prompt_tokens": len(body["messages"][0]["content"]) // 4, "completion_tokens": 10}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [choice], "usage": usage}).encode())

    def log_message(self, *_):
        pass


def generate_reply(body):
    prompt, rng = body["messages"][0]["content"], random.Random(body["seed"])
    if body["model"] == "prompted":
        return on_agreement(body)
    if "<confidence>" in prompt:
        return f"It is adequate. <confidence>0.7</confidence> <answer>{rng.choice('334')}</answer>"
    if re.search(r"^\(A\)", prompt, re.M):
        return f"<answer>{rng.choice('AB')}</answer>"
    return guess(body)


def write_inputs():
    pairs = [(first, second) for first in range(4) for second in range(5)]
    for name, selected in {"train": pairs[:12], "test": pairs[12:]}.items():
        rows = "".join(f"What is {first} + {second}?,{first + second}\n" for first, second in selected)
        Path(f"{name}.csv").write_text("question,answer\n" + rows)
    jsonl_files = {
        "choices": [{"question": f"Is {i} odd?", "choices": ["even", "odd"], "answer": "AB"[i % 2]} for i in range(3)],
        "items": [{"instruction": f"Describe {i}.", "response": f"It is {i}.", "label": 3 + i % 2} for i in range(6)],
        "recorded": [
            {"id": i, "question": f"What is {i} + 1?", "gold": i + 1, "rounds": [[f"It is {i + 1}.", f"So {i}."]] * 2}
            for i in range(8)
        ],
    }
    for name, rows in jsonl_files.items():
        Path(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    Path("reward.py").write_text(REWARD_SOURCE)


def write_tiny_model():
    import torch
    from tokenizers import ByteLevelBPETokenizer
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    bpe = ByteLevelBPETokenizer()
    corpus = [getattr(Templates(), name) for name in Templates.__struct_fields__] * 2
    bpe.train_from_iterator(corpus, vocab_size=340, special_tokens=["<end>"], show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=bpe._tokenizer, eos_token="<end>", pad_token="<end>")
    tokenizer.add_tokens(["CONTINUE", "STOP ", "<answer>", "</answer>"])
    tokenizer.chat_template = "{% for message in messages %}{{ message.content }}<end>{% endfor %}"
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=len(tokenizer), hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2,
        max_position_embeddings=1024, initializer_range=0.3, tie_word_embeddings=True, eos_token_id=0, pad_token_id=0,
    )  # fmt: skip
    LlamaForCausalLM(config).save_pretrained("tiny")
    tokenizer.save_pretrained("tiny")


def run_command(name, arguments):
    """Return the stage directory that the command writes, relative to the working directory."""
    command = [sys.executable, "-m", "metamod", *arguments]
    if name == "train_interrupted":
        environment = os.environ | {"REWARD_CALL_LIMIT": str(REWARD_CALL_LIMIT)}
        assert subprocess.run(command, env=environment).returncode == 1
        command.append("dry_run=true")
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return str(Path(output.strip()).relative_to(WORKING_DIRECTORY))


def filter_member(member):
    return None if Path(member.name).name in ("verl.log", "__pycache__") else member


if __name__ == "__main__":
    archive_path = Path(__file__).absolute().with_name("format_1.tar.xz")
    WORKING_DIRECTORY.mkdir()
    os.chdir(WORKING_DIRECTORY)
    write_inputs()
    write_tiny_model()
    threading.Thread(target=ThreadingHTTPServer(("127.0.0.1", PORT), Handler).serve_forever, daemon=True).start()
    commands = {name: {"arguments": each, "directory": run_command(name, each)} for name, each in COMMANDS.items()}
    Path("commands.json").write_text(json.dumps(commands, indent=1))
    with tarfile.open(archive_path, "w:xz") as archive:
        archive.add(".", filter=filter_member)
    shutil.rmtree(WORKING_DIRECTORY)
