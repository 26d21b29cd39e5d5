"""The backends that load a model. The vLLM cases run wherever vLLM is installed."""

import asyncio
from importlib.util import find_spec

import pytest

from metamod.models import ContextLengthError, Request, open_model
from metamod.settings.load import load_settings
from support.debates import read_rollout
from support.models import SMALL_MODEL_NAME

pytestmark = pytest.mark.slow

VLLM = pytest.param("vllm", marks=pytest.mark.skipif(not find_spec("vllm"), reason="vLLM is not installed"))
BACKENDS = {
    "transformers": [],
    "vllm": ["+debaters.options.enforce_eager=true", "+debaters.options.gpu_memory_utilization=0.2"],
}


def compute_log_prob(prompt, reply):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer, model = (
        AutoTokenizer.from_pretrained(SMALL_MODEL_NAME),
        AutoModelForCausalLM.from_pretrained(SMALL_MODEL_NAME, dtype="float32"),
    )
    ids = tokenizer.apply_chat_template([{"role": "user", "content": prompt}], add_generation_prompt=True)["input_ids"]
    reply_ids = tokenizer.encode(reply + tokenizer.eos_token)
    loss = model(torch.tensor([ids + reply_ids]), labels=torch.tensor([[-100] * len(ids) + reply_ids])).loss
    return -loss.item() * len(reply_ids)


def build_overrides(backend):
    sizes = ["debaters.context=512", "debaters.max_tokens=24", "debaters.dtype=float32"]
    return [f"debaters.backend={backend}", f"debaters.model={SMALL_MODEL_NAME}", *sizes, *BACKENDS[backend]]


@pytest.mark.parametrize("backend", ["transformers", VLLM])
def test_reply_depends_on_its_seed_and_not_on_its_batch(backend):
    story = "Tell me a long story."

    async def query_model():
        async with open_model(load_settings(build_overrides(backend)).debaters.list_specs()[0]) as model:
            with pytest.raises(ContextLengthError):
                await model.generate(Request("word " * 500))
            sums = [Request("What is 16 + 4? Reply with the equation only.", seed) for seed in range(4)]
            requests = [Request(story, 1), Request(story, 2), *sums]
            replies = await asyncio.gather(*map(model.generate, requests))
            return (
                replies,
                await model.generate(Request(story, 1)),
                await model.score_replies(story, ["No.", "Once upon a time"]),
            )

    (first, second, *sum_replies), unbatched, scores = asyncio.run(query_model())
    assert scores.log_probs == pytest.approx(
        [compute_log_prob(story, reply) for reply in ("No.", "Once upon a time")], abs=0.01
    )
    assert first == unbatched != second
    assert (first.finish_reason, first.output_tokens, first.input_tokens) == ("length", 24, 36)
    assert any(reply.finish_reason == "stop" and "20" in reply.text for reply in sum_replies)
    assert not any("<|" in reply.text for reply in sum_replies)


@pytest.mark.parametrize("backend", ["transformers", VLLM])
def test_a_mixed_panel_debates_on_a_ray_actor(metamod, server, backend):
    endpoint_entry = f"{{model:scripted,backend:openai,base_url:'{server.url}'}}"
    overrides = [*build_overrides(backend), f"debaters.model=[{SMALL_MODEL_NAME},{endpoint_entry}]"]
    result = metamod(
        "rollout",
        "preset=demo",
        "data.test=[]",
        "data.limit=3",
        "debate.rounds=2",
        "debate.later_prompt=null",
        *overrides,
    )
    debates = read_rollout(result.directory).values()
    assert [debate["debaters"] for debate in debates] == [[SMALL_MODEL_NAME, "scripted", SMALL_MODEL_NAME]] * 3
    assert len(server.requests) == 6
    assert all(any(debate["rounds"][0][0]["text"].strip() in prompt for prompt in server.prompts) for debate in debates)


@pytest.mark.parametrize("prefix_length", [0, 60])
def test_greedy_decoding_of_a_padded_batch_equals_transformers_generate(tiny_model, prefix_length):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    from metamod.models.attention import fold_heads
    from metamod.models.decoding import sample_replies

    torch.manual_seed(0)
    config = AutoConfig.from_pretrained(tiny_model, num_attention_heads=4, num_key_value_heads=2, head_dim=8)
    model = AutoModelForCausalLM.from_config(config).eval()
    prompts = [[5, 6, 7, 8, 9], [10, 11], [5, 6, 7, 8, 9], [12, 13, 14], [10, 15]]
    prompts = [[*range(100, 100 + prefix_length), *ids] for ids in prompts]
    unstopped_replies = [
        model.generate(torch.tensor([ids]), max_new_tokens=6, do_sample=False)[0, len(ids) :].tolist()
        for ids in prompts
    ]
    fold_heads(model)
    assert model.config._attn_implementation == "folded"
    stop_id = unstopped_replies[1][2]
    expected = [reply[: reply.index(stop_id) + 1] if stop_id in reply else reply for reply in unstopped_replies]
    assert sample_replies(model, prompts, [0] * 5, temperature=0, top_p=1, max_tokens=6, stop_ids={stop_id}) == expected
