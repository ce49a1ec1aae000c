"""Echo, log-probabilities and sampling, as evaluation harnesses use them."""

import math
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
from programs import COMPLETIONS
from scripted_worker import EOS, LENGTH, STOP, ids, pb


def scoring(alternatives=1):
    """Scores the prompt in two messages and answers with EOS."""

    def script(request, _):
        top = {"top_ids": range(alternatives), "top_logprobs": [-0.25] * alternatives}
        scores = [pb.PositionScore(id=id, logprob=-1, **top) for id in request.prompt_ids[1:]]
        yield pb.GenerateResponse(prompt_scores=scores[:1])
        end = pb.PositionScore(id=EOS, logprob=-2, **top)
        yield pb.GenerateResponse(prompt_scores=scores[1:], tokens=[end], finish=STOP)

    return script


def test_echo_lines_up_tokens_with_the_text(router, worker):
    worker.script = scoring()
    request = {"prompt": "aé b", "echo": True, "logprobs": 1}
    [choice] = router.complete(**request)["choices"]
    assert choice["text"] == "aé b"
    logprobs = choice["logprobs"]
    assert logprobs["tokens"] == ["<s>", "a", "\ufffd", "\ufffd", " ", "b", "<|im_end|>"]
    assert logprobs["text_offset"] == [0, 0, 1, 1, 2, 3, 4]
    assert logprobs["token_logprobs"] == [None, -1, -1, -1, -1, -1, -2]
    assert logprobs["top_logprobs"][:2] == [None, {"\0": -0.25, "a": -1}]
    assert [chunk["choices"] for chunk in router.chunks(COMPLETIONS, **request)] == [[choice]]


def test_logprobs_are_finite_exact_and_keep_the_larger_of_equal_texts(router, worker):
    awkward = struct.unpack("f", struct.pack("f", -0.1234567))[0]
    score = pb.PositionScore(
        id=0x81,
        logprob=-math.inf,
        top_ids=[*ids("a"), 0x80, 0x81, *ids("b")],
        top_logprobs=[-0.0, awkward, -math.inf, math.nan],
    )
    worker.script = lambda *_: [pb.GenerateResponse(tokens=[score], finish=LENGTH)]
    logprobs = router.complete(prompt="hi", logprobs=4)["choices"][0]["logprobs"]
    assert logprobs["token_logprobs"] == [-9999]
    assert logprobs["top_logprobs"] == [{"a": 0, "\ufffd": awkward, "b": -9999}]
    assert all(isinstance(value, float) for value in logprobs["top_logprobs"][0].values())


def test_messages_beyond_grpcs_default_limit(route, new_worker):
    length = 48_000  # At 20 alternatives each, the worker's reply is over 5 MiB.
    worker = new_worker(max_model_len=length + 1)
    worker.script = scoring(alternatives=20)
    reply = route([worker]).complete(prompt=[65] * length, echo=True, logprobs=20)
    assert len(reply["choices"][0]["logprobs"]["top_logprobs"]) == length + 1


def test_the_request_of_lm_evaluation_harness(tiny_server):
    prompts = [[11, 12, 13], [21, 22]]
    reply = tiny_server.complete(
        prompt=prompts, echo=True, logprobs=1, max_tokens=1, temperature=0, seed=5
    )
    assert [choice["index"] for choice in reply["choices"]] == [0, 1]
    assert reply["usage"]["prompt_tokens"] == 5
    for prompt, choice in zip(prompts, reply["choices"], strict=True):
        logprobs = choice["logprobs"]
        assert {len(column) for column in logprobs.values()} == {len(prompt) + 1}
        assert logprobs["token_logprobs"][0] is None and logprobs["top_logprobs"][0] is None
        assert all(value < 0 for value in logprobs["token_logprobs"][1:])
        assert logprobs["token_logprobs"][-1] == max(logprobs["top_logprobs"][-1].values())


def test_scoring_a_greedy_answer_gives_the_logprobs_it_was_generated_with(tiny_server):
    fields = {"logprobs": 1, "temperature": 0, "ignore_eos": True, "return_token_ids": True}
    [generated] = tiny_server.complete(prompt=[11, 12], max_tokens=20, **fields)["choices"]
    whole = [11, 12, *generated["token_ids"]]
    reply = tiny_server.complete(prompt=whole, echo=True, max_tokens=0, **fields)
    [scored] = reply["choices"]
    assert reply["usage"]["completion_tokens"] == 0
    assert (scored["token_ids"], scored["finish_reason"]) == ([], "length")
    assert scored["text"] == tiny_server.ok("/detokenize", tokens=whole)["prompt"]
    values = scored["logprobs"]["token_logprobs"][2:]
    assert values == generated["logprobs"]["token_logprobs"]
    assert values == [max(top.values()) for top in scored["logprobs"]["top_logprobs"][2:]]


def test_filters_leave_logprobs_finite(tiny_server):
    reply = tiny_server.complete(prompt=[11, 12, 13], echo=True, logprobs=4, top_k=2, max_tokens=4)
    tops = reply["choices"][0]["logprobs"]["top_logprobs"][1:]
    assert tops and all(math.isfinite(value) for top in tops for value in top.values())


def sampled_ids(server, **fields):
    reply = server.complete(
        prompt=[11, 12],
        max_tokens=32,
        temperature=2,
        ignore_eos=True,
        return_token_ids=True,
        **fields,
    )
    return [tuple(choice["token_ids"]) for choice in reply["choices"]]


def test_a_seed_repeats_beside_other_traffic_and_no_seed_does_not(tiny_server):
    alone = sampled_ids(tiny_server, seed=0)
    with ThreadPoolExecutor(6) as pool:
        seeds = [None, None, 0, None, 1, None]
        crowd = list(pool.map(lambda seed: sampled_ids(tiny_server, seed=seed)[0], seeds))
    assert [crowd[2]] == alone
    assert len(set(crowd)) == len(crowd)
    choices = sampled_ids(tiny_server, seed=0, n=3)
    assert choices[:1] == alone and len(set(choices)) == 3


@pytest.mark.parametrize("shown", [False, True])
def test_a_stop_id_ends_the_choice_once_min_tokens_is_met(tiny_server, shown):
    [stop_id] = tiny_server.ok("/tokenize", prompt="a", add_special_tokens=False)["tokens"]
    [other] = tiny_server.ok("/tokenize", prompt="b", add_special_tokens=False)["tokens"]
    [choice] = tiny_server.complete(
        prompt="hi",
        logit_bias={stop_id: 100, other: 50},
        stop_token_ids=[stop_id],
        min_tokens=3,
        include_stop_str_in_output=shown,
    )["choices"]
    assert (choice["text"], choice["finish_reason"]) == ("bbba" if shown else "bbb", "stop")


def test_usage_counts_cached_tokens(tiny_server):
    request = {"prompt": list(range(100, 170)), "max_tokens": 1}
    first, second = (tiny_server.complete(**request)["usage"] for _ in range(2))
    assert first["prompt_tokens_details"]["cached_tokens"] == 0
    assert 0 < second["prompt_tokens_details"]["cached_tokens"] < 70
