"""Workers that break worker.proto's rules, and logits that are not finite."""

import json
import math
import shutil
import struct

from programs import COMPLETIONS, ROOT, start_router, start_worker, wait_until
from scripted_worker import CONTEXT, LENGTH, STOP, VOCAB_SIZE, pb, says

UP = "sluice_router_worker_up"
A = {"id": ord("a")}


def test_a_bad_message_fails_its_request_and_none_of_it_is_passed_on(router, worker):
    echo = {"echo": True, "logprobs": 1}
    many = {"top_ids": range(21), "top_logprobs": [-1] * 21}
    for fields, message, words in [
        ({}, {"tokens": [{"id": VOCAB_SIZE}]}, "token id 300"),
        ({}, {"tokens": [A, {"id": -1}]}, "token id -1"),
        ({}, {"tokens": [A | {"top_ids": [2**31 - 1], "top_logprobs": [-1]}]}, "token id"),
        ({}, {"tokens": [A | {"logprob": math.inf}]}, "log-probability of inf"),
        ({}, {"tokens": [A | many]}, "21 alternatives"),
        ({}, {"tokens": [A] * 4}, "more tokens than max_tokens"),
        ({}, {"prompt_scores": [A]}, "too many of the prompt's scores"),
        (echo, {"prompt_scores": [A] * 3}, "too many of the prompt's scores"),
        (echo, {"prompt_scores": [A], "tokens": [A]}, "too few of the prompt's scores"),
    ]:
        worker.script = lambda *_, m=message: [pb.GenerateResponse(**m, finish=LENGTH)]
        reply = router.post(COMPLETIONS, prompt="hi", max_tokens=3, stream=True, **fields)
        assert reply.status == 500 and words in reply.error["message"], reply.body
    worker.script = says("ok")
    assert router.complete(prompt="hi")["choices"][0]["text"] == "ok"


def test_another_replica_goes_on_from_before_a_bad_message(route, new_worker):
    confused, sound = new_worker(), new_worker()
    confused.script = lambda *_: [pb.GenerateResponse(tokens=t) for t in [[A], [A, {"id": -1}]]]
    sound.script = says("abc")
    assert route([confused, sound]).complete(prompt="hi")["choices"][0]["text"] == "abc"
    assert sound.requests[0].output_ids == [ord("a")]


def test_wild_figures_are_tamed(router, worker):
    times = {"prefill_seconds": math.nan, "decode_seconds": -math.inf}
    odd = A | {"top_ids": [1, 2], "top_logprobs": [-1]}
    message = pb.GenerateResponse(tokens=[odd], cached_tokens=2**31 - 1, times=times, finish=STOP)
    worker.script = lambda *_: [message]
    usage = router.complete(prompt=["hi", "ho"], logprobs=2)["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == usage["prompt_tokens"]
    assert "nan" not in router.log


def test_a_worker_with_a_senseless_description_is_not_used(new_worker, cleanup):
    faults = [
        ({"model_names": []}, "names no model"),
        ({"max_model_len": -1}, "a context of -1"),
        (
            {"vocab_size": 2**31 - 1},
            f"a context of {CONTEXT} tokens and a vocabulary of 2147483647",
        ),
        ({"numerics_fingerprint": "aé" * 16}, "printable ASCII"),
        ({"text": {"tokenizer_json": b"[\xff"}}, "tokenizer"),
    ]
    addresses = [new_worker(**fields).address for fields, _ in faults]
    router = cleanup.enter_context(start_router(addresses, "--admin-port", 0))
    admin = router.banner.split(" admin: http://")[1].strip()
    assert router.get("/health").status == 503
    router.http_address = admin

    def all_named():
        listed = router.get("/workers").json["workers"]
        return all(
            words in each["problem"] for each, (_, words) in zip(listed, faults, strict=True)
        )

    wait_until(all_named, "each worker's fault is named")


def test_a_models_name_cannot_forge_a_series(route, new_worker):
    name = f'a\\",replica="7"}} 1\n{UP} 5'
    router = route([new_worker(model_names=[name])])
    assert router.metric("sluice_router_worker_info", model=name, replica="0") == 1
    assert router.metric(UP) == 1


def test_a_nan_fails_one_request_and_ejects_no_worker(tmp_path, cleanup):
    poison = 12
    model = shutil.copytree(ROOT / "tests/fixtures/models/qwen3-bf16", tmp_path / "model")
    weights = bytearray((model / "model.safetensors").read_bytes())
    [header_bytes] = struct.unpack_from("<Q", weights)
    table = json.loads(weights[8 : 8 + header_bytes])["model.embed_tokens.weight"]
    row = 8 + header_bytes + table["data_offsets"][0] + poison * table["shape"][1] * 2
    struct.pack_into("<H", weights, row, 0x7FC0)  # NaN in bfloat16.
    (model / "model.safetensors").write_bytes(weights)
    workers = [cleanup.enter_context(start_worker(model, "--threads", 1)) for _ in range(3)]
    router = cleanup.enter_context(start_router([w.grpc_address for w in workers]))
    router.wait_for_metric(UP, 3)

    block = list(range(20, 36))
    sound = {"prompt": [*block, 5], "max_tokens": 8, "seed": 1, "logit_bias": {poison: -100}}
    expected = router.complete(**sound, logprobs=1, cache_salt="apart")["choices"]
    for _ in range(10):
        reply = router.post(COMPLETIONS, prompt=[*block, poison, 5], max_tokens=8)
        assert reply.status == 500 and "logits are not finite" in reply.error["message"]
    errors = [w.metric("sluice_request_success_total", finished_reason="error") for w in workers]
    assert sum(errors) == 2 * 10, "each is tried on one other replica"

    first, event, done = router.events(COMPLETIONS, prompt=block, logit_bias={poison: 100})
    assert first["choices"] and "not finite" in event["error"]["message"] and done == "[DONE]"
    assert router.complete(**sound, logprobs=1)["choices"] == expected
    assert router.metric("sluice_router_worker_ejections_total") == 0
    assert router.metric("sluice_router_worker_state", state="serving") == 3
