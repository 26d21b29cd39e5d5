"""The engines against verl's own, on one and two CPU ranks. support/engine_ranks.py runs every case once."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.engine_options import CPU_ENGINE_OPTIONS

pytestmark = pytest.mark.slow

TESTS_DIRECTORY = Path(__file__).parents[2]
ENGINES = ["fsdp", "zero2", "zero3"]


def run_ranks(output_directory, world_size):
    env = os.environ | CPU_ENGINE_OPTIONS.build_environment()
    env |= {"GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1", "WORLD_SIZE": str(world_size)}
    env |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}  # verl requires them; the rendezvous uses a file
    del env["RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"]  # with it, verl would start Ray to ask for its device
    command = [sys.executable, "-m", "support.engine_ranks", output_directory]
    processes = [
        subprocess.Popen(command, cwd=TESTS_DIRECTORY, env=env | {"RANK": str(rank)}) for rank in range(world_size)
    ]
    try:
        assert [process.wait(timeout=300) for process in processes] == [0] * world_size
    finally:
        for process in processes:
            process.kill()


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("engines")
    run_ranks(output_directory, 1)
    run_ranks(output_directory, 2)
    return output_directory


@pytest.fixture(scope="module")
def load_case(output_directory):
    import torch

    return lambda name: torch.load(output_directory / f"{name}.pt")


def load_model(path):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(path)


def assert_close(actual, expected, tolerance=2e-5):
    import torch

    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0, check_dtype=False)


def list_metric(result, name):
    return [step[name] for step in result["metrics"]]


def compute_weight_delta(result, model):
    import torch

    return torch.cat([(result["weights"][name] - initial).flatten() for name, initial in model.state_dict().items()])


def compute_reference_log_probs(model, prompts, responses, temperature):
    import torch

    rows = []
    for prompt, response in zip(prompts, responses, strict=True):
        logits = model(torch.tensor([prompt + response])).logits[0, len(prompt) - 1 : -1] / temperature
        rows.append(logits.log_softmax(-1)[range(len(response)), response])
    return torch.cat(rows)


@pytest.mark.parametrize(
    ("case", "reference", "model"),
    [
        ("ours-token-mean", "verl-token-mean", "tied"),
        ("ours-seq-mean", "verl-seq-mean", "tied"),
        ("ours-recurrent", "verl-recurrent", "recurrent"),
        ("unshared", "verl-token-mean", "tied"),
    ],
)
def test_log_probabilities_and_gradients_match_verl(load_case, output_directory, case, reference, model):
    actual, expected, initial = load_case(case), load_case(reference), load_model(output_directory / model)
    assert_close(actual["log_probs"], expected["log_probs"])
    assert_close(actual["entropy"], expected["entropy"])
    assert compute_weight_delta(expected, initial).abs().max() > 0.05
    assert_close(compute_weight_delta(actual, initial), compute_weight_delta(expected, initial), 5e-6)
    assert list_metric(actual, "actor/pg_loss") == pytest.approx(list_metric(expected, "actor/pg_loss"), abs=1e-5)


def test_sharing_and_skipping_save_tokens(load_case):
    (shared,), (unshared,) = (
        list_metric(load_case(name), "computed_tokens") for name in ("ours-token-mean", "unshared")
    )
    assert shared < unshared / 3
    most, none, one, every = list_metric(load_case("fsdp-tied"), "computed_tokens")
    assert none == 0 < one < most == shared < every


@pytest.mark.parametrize(
    ("case", "reference"),
    [(f"{engine}-{model}", f"verl-{model}") for engine in ENGINES for model in ("tied", "untied")]
    + [("zero2-offload", "verl-tied"), ("zero3-offload", "verl-tied"), ("lora", "lora-one-rank")],
)
def test_two_rank_update_matches_one_rank(load_case, case, reference):
    actual, expected = load_case(case), load_case(reference)
    for name in ("grad_norm", "actor/pg_loss", "lr"):
        assert list_metric(actual, name) == pytest.approx(list_metric(expected, name), rel=1e-4, abs=1e-6)
    assert_close(actual["weights"], expected["weights"])


@pytest.mark.parametrize("engine", ENGINES)
def test_bf16_update_approximates_float32(load_case, output_directory, engine):
    import torch

    initial = load_model(output_directory / "tied")
    actual, expected = (compute_weight_delta(load_case(name), initial) for name in (f"{engine}-bf16", "verl-tied"))
    assert 0.97 < torch.cosine_similarity(actual, expected, dim=0) < 1
    assert actual.norm().item() == pytest.approx(expected.norm().item(), rel=0.05)


@pytest.mark.parametrize(
    "name", [f"{engine}-{kind}" for engine in ENGINES for kind in ("tied", "bf16")] + ["lora", "lora-bf16"]
)
def test_checkpoint_restores_weights_optimiser_and_schedule(load_case, output_directory, name):
    assert_close(load_case(f"{name}-resumed")["weights"], load_case(name)["weights"], 0)
    assert not (output_directory / f"{name}-older").exists()


@pytest.mark.parametrize(
    "name", [f"{engine}-{kind}" for engine in ENGINES for kind in ("tied", "untied", "bf16")] + ["lora-bf16"]
)
def test_export_contains_trained_weights(load_case, output_directory, name):
    exported = load_model(output_directory / name)
    assert str(exported.dtype) == ("torch.bfloat16" if "bf16" in name else "torch.float32")
    result = load_case(name)
    assert_close(exported.state_dict(), {key: value.to(exported.dtype) for key, value in result["weights"].items()}, 0)
    initial = load_model(output_directory / ("untied" if "untied" in name else "tied"))
    assert compute_weight_delta(result, initial).abs().max() > 0.01
    assert exported.config._attn_implementation == "sdpa"
    assert (output_directory / name / "tokenizer.json").exists()


@pytest.mark.parametrize("name", [*ENGINES, "lora"])
def test_bf16_keeps_the_rotary_frequencies_exact(load_case, name):
    assert_close(load_case(f"{name}-bf16")["frequencies"], load_case("verl-tied")["frequencies"], 0)


def test_merged_export_matches_lora_model(load_case, output_directory):
    rows, adapted = load_case("first-batch"), load_case("lora-one-rank")["log_probs"]
    merged = load_model(output_directory / "lora-one-rank")
    assert_close(compute_reference_log_probs(merged, rows["prompts"], rows["responses"], 0.7), adapted, 5e-5)
    assert (adapted - rows["reference"]).abs().max() > 0.1


def test_reference_model_matches_verl_actor(load_case):
    assert_close(load_case("first-batch")["reference"], load_case("verl-token-mean")["log_probs"])


def test_sft_update_equals_log_likelihood_gradient(load_case, output_directory):
    result, model = load_case("supervised"), load_model(output_directory / "tied")
    loss = -compute_reference_log_probs(model, result["prompts"], result["responses"], 1).mean()
    loss.backward()
    assert result["loss"] == pytest.approx(loss.item(), rel=1e-5)
    for name, parameter in model.named_parameters():
        assert_close(result["weights"][name], parameter - parameter.grad)


@pytest.mark.parametrize("name", ["exact", "exact-unshared"])
def test_exact_update_equals_objective_gradient(load_case, output_directory, name):
    import torch

    result, model, objective = load_case(name), load_model(output_directory / "tied"), 0
    for state, (prompt, actions, rewards) in enumerate(result["action_sets"][:2]):
        probabilities = torch.stack(
            [compute_reference_log_probs(model, [prompt], [action], 1).sum() for action in actions]
        ).exp()
        policy = probabilities / probabilities.sum()
        objective += policy @ torch.tensor(rewards) + probabilities.sum().log() + 0.3 * policy.log().mean()
        assert_close(torch.tensor([result["scores"][3 * state + i] for i in range(len(actions))]), probabilities.log())
    (objective / 3).backward()
    for key, parameter in model.named_parameters():
        assert_close(result["weights"][key], parameter + parameter.grad)
