"""Speculative decoding through `sluice serve`: the same answers, and the flags for it."""

import json
import os
import signal
from itertools import islice
from pathlib import Path

import pytest
from programs import COMPLETIONS, FREE_PORTS, ROOT, children, refusal, user
from test_devices import SMALL, emulated, pool_blocks
from test_failover import FAILOVERS, SAMPLED, joined
from test_plan import DUMMY, logged_bytes, plan

DRAFTED = "sluice_spec_decode_num_draft_tokens_total"
ACCEPTED = "sluice_spec_decode_num_accepted_tokens_total"
PLAIN = "--speculative-method=none"
ALWAYS = "--no-speculative-backoff"
OTHER_MODEL = ROOT / "tests/fixtures/models/head64-bf16"
LIST = "".join(f"{n}. The parcel for depot {n * 7} leaves on Tuesday.\n" for n in range(1, 7))


def test_a_copy_is_the_same_with_lookup_which_is_on_by_default(serve, real_model, real_server):
    plain = serve(real_model, PLAIN, "--max-model-len", 512)
    before = real_server.metric(ACCEPTED)
    request = {"messages": user(f"Repeat this list exactly:\n{LIST}"), "max_tokens": 60}
    request |= {"logprobs": True, "top_logprobs": 3, "seed": 1}
    for fields in {"temperature": 0}, {"temperature": 0.5, "stop": "depot 21"}:
        found, expected = (server.chat(**request, **fields) for server in (real_server, plain))
        assert found["choices"] == expected["choices"]
        assert found["usage"]["completion_tokens"] == expected["usage"]["completion_tokens"]
        assert found["system_fingerprint"] == expected["system_fingerprint"]
    assert 0 < real_server.metric(ACCEPTED) - before <= real_server.metric(DRAFTED)
    assert plain.metric(DRAFTED) == 0


def test_a_drafted_stream_outlives_its_worker(serve, slow_model):
    flags = [DUMMY, "--threads", 1, "--max-model-len", 512]
    request = SAMPLED | {"max_tokens": 200}
    expected = joined(serve(slow_model, *flags).chunks(COMPLETIONS, **request))
    server = serve(slow_model, *flags, "-md", slow_model, "--draft-max", 3, ALWAYS)
    stream = server.events(COMPLETIONS, **request)
    chunks = list(islice(stream, 4))
    os.kill(children(server.process.pid)[0], signal.SIGKILL)
    assert joined(chunks + list(stream)[:-1]) == expected
    assert server.metric(FAILOVERS) >= 1
    assert server.metric(ACCEPTED) == server.metric(DRAFTED) > 0


def test_a_stop_string_within_a_draft_ends_the_answer_there(serve, tiny_model, tiny_server):
    request = {"prompt": "Hello", "max_tokens": 40, "seed": 2, "ignore_eos": True, "logprobs": 1}
    server = serve(tiny_model, "--speculative-model", tiny_model, ALWAYS)
    tokens = tiny_server.complete(**request)["choices"][0]["logprobs"]["tokens"]
    stop = next(token for token in tokens[5:] if token.isalpha() and token.isascii())
    found, expected = (each.complete(**request, stop=stop) for each in (server, tiny_server))
    assert found["choices"] == expected["choices"]
    assert found["choices"][0]["finish_reason"] == "stop"
    assert found["usage"]["completion_tokens"] == expected["usage"]["completion_tokens"]


@pytest.mark.parametrize(
    "flags",
    [
        ["--speculative-config", json.dumps({"method": "ngram", "num_speculative_tokens": 4})],
        [
            "--speculative-model=[ngram]",
            "--num-speculative-tokens=4",
            "--ngram-prompt-lookup-max=3",
        ],
        ["--spec-type", "ngram-simple", "--spec-draft-n-max", 4],
    ],
)
def test_the_peers_ways_to_ask_for_lookup(serve, tiny_model, flags):
    server = serve(tiny_model, *flags, ALWAYS)
    (worker,) = children(server.process.pid)
    assert "--speculative-method=ngram" in Path(f"/proc/{worker}/cmdline").read_text().split("\0")
    server.complete(prompt=[7, 7, 7], max_tokens=11, logit_bias={"7": 100})
    assert server.metric(ACCEPTED) == server.metric(DRAFTED) == 8


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--speculative-method=draft_model"], "no --speculative-model is given"),
        (["--speculative-method=ngram", "-md", OTHER_MODEL], "uses no --speculative-model"),
        (["--speculative-model=./absent"], "--speculative-model: "),
        (["--speculative-config", '{"method": "eagle"}'], "eagle"),
        (["--speculative-config", '{"revision": "v1"}'], '"revision" is not one of: method'),
        (["--spec-type=draft-mtp"], "The methods are prompt lookup and a draft model."),
    ],
)
def test_bad_flags_are_named(tiny_model, flags, cause):
    assert cause in refusal("serve", tiny_model, *FREE_PORTS, *flags)


def test_a_notice_names_the_one_key_that_is_ignored(serve, tiny_model):
    config = json.dumps({"method": "ngram", "prompt_lookup_max": 4})
    log = serve(tiny_model, "--speculative-config", config).log
    assert "--ngram-prompt-lookup-max, from --speculative-config, is ignored." in log


@pytest.mark.parametrize("command", [["serve", *FREE_PORTS], ["plan"]])
def test_another_vocabulary_is_refused(real_model, tiny_model, command):
    error = refusal(*command, real_model, "--speculative-model", tiny_model)
    assert "--speculative-model: its vocabulary has" in error and "the model's 49152" in error


def test_a_draft_model_takes_its_share_of_a_gpu_as_planned(serve, tiny_model):
    env = emulated(memory_mib=1024)
    flags = [*SMALL[2:], "--gpu-memory-utilization=0.3", "--enforce-eager"]
    alone = serve(tiny_model, *flags, env=env)
    flags += ["--speculative-model", OTHER_MODEL]
    server = serve(tiny_model, *flags, ALWAYS, env=env)
    assert pool_blocks(server)[0] < pool_blocks(alone)[0] / 2
    (device,) = plan(tiny_model, *flags, env=env)["devices"]
    assert device["kv_cache_bytes"] == pytest.approx(logged_bytes(server.log, "KV cache"), rel=0.05)
    server.complete(prompt=[7, 8], max_tokens=6, logit_bias={"7": 100})
    # The prompt's step and the one queued behind it give two tokens, and a draft all but the last.
    assert server.metric(ACCEPTED) == server.metric(DRAFTED) == 3
