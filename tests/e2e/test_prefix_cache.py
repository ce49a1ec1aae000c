"""What the KV cache's reuse and preemption must not change."""

import pytest
from programs import start_serve

BLOCK = 16
GREEDY = {"temperature": 0, "ignore_eos": True, "logprobs": 0, "return_token_ids": True}


@pytest.fixture(scope="module")
def server(tiny_model):
    flags = ["--kv-cache-tokens", 12 * BLOCK, "--max-num-batched-tokens", BLOCK, "--threads", 1]
    with start_serve(tiny_model, *flags) as server:
        yield server


def block(first):
    return list(range(first, first + BLOCK))


def cached_blocks(server, prompt):
    """How many the prompt finds. Its answer must be the one that it gets without any."""
    reply = server.complete(prompt=prompt, max_tokens=4, **GREEDY)
    salt = reply["id"]
    afresh = server.complete(prompt=prompt, max_tokens=4, cache_salt=salt, **GREEDY)
    assert afresh["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
    assert reply["choices"] == afresh["choices"]
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"] / BLOCK


def test_a_prompt_of_whole_blocks_twice_and_then_extended(server):
    prompt = block(10) + block(30) + block(50)
    assert [cached_blocks(server, ids) for ids in [prompt, prompt, [*prompt, 7, 8]]] == [0, 2, 3]


def test_a_block_is_not_shared_between_different_prefixes(server):
    x, y, common = block(100), block(200), block(300)
    prompts = [[*x, *common, 5], [*y, 5], [*y, *common, 5], [*y, *common, 5]]
    assert [cached_blocks(server, prompt) for prompt in prompts] == [0, 0, 1, 2]


def test_a_preempted_request_has_one_first_token(server):
    counters = ["sluice_time_to_first_token_seconds_count", "sluice_num_preemptions_total"]
    first_tokens, preemptions = map(server.metric, counters)
    server.complete(prompt=[[400 + i] * 40 for i in range(10)], max_tokens=140, ignore_eos=True)
    server.wait_for_metric("sluice_num_requests_running", 0)
    assert server.metric(counters[1]) > preemptions
    assert server.metric(counters[0]) == first_tokens + 10
