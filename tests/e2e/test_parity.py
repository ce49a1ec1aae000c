"""Answers through the router against transformers' (tools/fixtures/reference_runs.py)."""

import json

import pytest
from programs import ROOT

REAL = json.loads((ROOT / "tests/fixtures/smollm2/expected.json").read_text())
GREEDY = {"temperature": 0, "ignore_eos": True, "return_token_ids": True}


def follow(server, run, tolerance, record):
    """Checks a run token by token. After a near-tie it goes on from transformers' choice."""
    expected, done = run["output_ids"], 0
    while done < len(expected):
        prompt = run["prompt_ids"] + expected[:done]
        reply = server.complete(
            prompt=prompt, max_tokens=len(expected) - done, logprobs=0, **GREEDY
        )
        choice = reply["choices"][0]
        assert len(choice["token_ids"]) == len(expected) - done
        scores = choice["logprobs"]["token_logprobs"]
        for token, logprob in zip(choice["token_ids"], scores, strict=True):
            step, done = done, done + 1
            if token != expected[step]:
                margin = run["output_logprobs"][step] - run["runner_up_logprobs"][step]
                assert token == run["runner_up_ids"][step], f"step {step}"
                assert margin <= 2 * tolerance, f"step {step} is no near-tie"
                record(f"near_tie_at_{step}", margin)
                break
            assert logprob == pytest.approx(run["output_logprobs"][step], abs=tolerance, rel=0)


@pytest.mark.parametrize("run", REAL["runs"], ids=range(len(REAL["runs"])))
class TestRealModel:
    def test_the_prompt_has_the_same_ids(self, real_server, run):
        assert real_server.ok("/tokenize", **run["request"])["tokens"] == run["prompt_ids"]

    def test_prompt_logprobs_agree(self, real_server, run):
        reply = real_server.complete(prompt=run["prompt_ids"], max_tokens=0, echo=True, logprobs=0)
        first, *scores = reply["choices"][0]["logprobs"]["token_logprobs"]
        assert first is None
        assert scores == pytest.approx(run["prompt_logprobs"], abs=REAL["tolerance"], rel=0)

    def test_greedy_output_is_equal_but_for_near_ties(self, real_server, run, record_property):
        assert len(run["output_ids"]) == 64
        follow(real_server, run, REAL["tolerance"], record_property)


@pytest.mark.parametrize("name", ["gqa-bf16", "llama3-rope-f16", "odd-biased-f32"])
def test_tiny_checkpoints(serve, name, record_property):
    folder = ROOT / "tests/fixtures/models" / name
    expected = json.loads((folder / "expected.json").read_text())
    server = serve(folder)
    for run in expected["runs"]:
        follow(server, run, expected["tolerance"], record_property)
