"""Which requests are taken, what a worker is told, and how the rest are refused."""

import gzip
import json

import grpc
import pytest
from programs import CHAT, COMPLETIONS, user
from scripted_worker import CONTEXT, VOCAB_SIZE, pb, says
from stubs import inference

TOOL = {"type": "function", "function": {"name": "f"}}
UNENFORCEABLE = {"not": {"const": 1}}

# A field that both routes have, and values that it must not take.
BAD_VALUES = {
    "model": [5, ["a"]],
    "n": [0, -1, 129, 1.5, "1"],
    "stream": ["yes", 1],
    "stream_options": [True, {"include_usage": "yes"}],
    "max_tokens": [-2, CONTEXT, 2**31, 2**64, 1e300, "4", True],
    "max_completion_tokens": ["4", 0.5],
    "min_tokens": [-1, CONTEXT, []],
    "temperature": [-0.1, 1e39, "hot", [1]],
    "top_k": [-2, 0.5],
    "top_p": [-0.1, 1.1],
    "min_p": [-0.1, 1.1],
    "presence_penalty": [2.1],
    "frequency_penalty": [-2.1],
    "repetition_penalty": [0, -1],
    "logit_bias": [
        [[1]],
        [[1, True]],
        [["a", 1]],
        [[1, 101]],
        5,
        {"cat": 1},
        {"1": "x"},
        {"1": 101},
        {str(VOCAB_SIZE): 1},
        {"-2": 1},
    ],
    "seed": [1.5, "7", 2**64],
    "stop": [5, [5], [None], {"a": 1}, ["x"] * 257, "x" * 4097],
    "stop_token_ids": [5, ["a"], [VOCAB_SIZE], [-2]],
    "ignore_eos": ["true"],
    "include_stop_str_in_output": [0],
    "skip_special_tokens": ["no"],
    "add_special_tokens": [1],
    "return_token_ids": [1],
    "response_format": [
        "json",
        {"type": "xml"},
        {"type": "json_schema"},
        {"type": "json_schema", "json_schema": {"schema": UNENFORCEABLE}},
    ],
    "best_of": [2],
    "suffix": ["end"],
    "guided_regex": ["(", 5],
    "guided_json": ["{", 5, UNENFORCEABLE],
    "guided_choice": [[], [1], "a"],
    "guided_grammar": ["root ::= missing"],
    "structured_outputs": [
        "a",
        {"choice": []},
        {"json_object": 1},
        {"choices": ["a"]},
        {"regex": "a", "choice": ["a"]},
        {"regex": "a", "whitespace_pattern": " "},
    ],
    "json_schema": [UNENFORCEABLE],
    "grammar": [{}],
    "n_cmpl": [2],
    "t_max_predict_ms": [100],
    "reasoning_budget": [0],
    "n_predict": [-3, "4"],
    "repeat_penalty": ["1.1"],
    "moderation": [{"model": "m"}],
    "verbosity": ["low"],
    "return_tokens_as_token_ids": [True],
    "dry_multiplier": [0.8],
    "prompt_logprobs": [0],
    "use_beam_search": [True],
    "cache_salt": [5, "x" * 1025],
    "priority": ["high", 1.5, 2**31],
}
BAD_CHAT_VALUES = {
    "messages": [None, [], "hi", {}, [5], [{}], [{"role": "user"}], user(5), user([{"type": "x"}])],
    "max_tokens": [0],
    "logprobs": [1],
    "top_logprobs": [2, 21, -1],
    "tools": [[TOOL]],
    "tool_choice": ["required", TOOL],
    "functions": [[TOOL["function"]]],
    "function_call": [TOOL["function"]],
    "separate_reasoning": ["no"],
    "reasoning_effort": [5],
    "echo": [True],
    "modalities": [["text", "audio"]],
    "web_search_options": [{}],
    "chat_template": ["{{ messages }}"],
    "chat_template_kwargs": [5, {"messages": []}],
    "add_generation_prompt": ["yes"],
}
BAD_COMPLETION_VALUES = {
    "prompt": [
        None,
        5,
        {},
        [],
        [[]],
        [1, "a"],
        ["a", 1],
        [1.5],
        [[[1]]],
        [VOCAB_SIZE],
        [-2],
        [2**32],
    ]
    + [[[1]] * 1025],
    "logprobs": [21, -1, True],
    "echo": ["yes"],
    "tools": [[TOOL]],
}
BAD_BODIES = [
    b"",
    b"{",
    b"[]",
    b"null",
    b'{"prompt": "a",}',
    b'{"prompt": "a"} x',
    b'{"prompt": "\xff"}',
    b'{"prompt": "\\ud800"}',
    b'{"prompt": "a", "temperature": NaN}',
    b'{"prompt": "a", "temperature": 1e999}',
    b"[" * 100_000,
]


def bad_requests():
    chat, completion = {"messages": user("hi")}, {"prompt": "hi"}
    for path, base, table in [
        (CHAT, chat, BAD_VALUES),
        (CHAT, chat, BAD_CHAT_VALUES),
        (COMPLETIONS, completion, BAD_VALUES),
        (COMPLETIONS, completion, BAD_COMPLETION_VALUES),
        ("/tokenize", {}, {"prompt": [None, 5, [1]], "messages": [5]}),
        ("/detokenize", {}, {"tokens": [None, "a", [VOCAB_SIZE], [-1]]}),
    ]:
        for field, values in table.items():
            for value in values:
                yield path, base | {field: value}, field


def test_bad_input_is_refused_by_name_while_a_stream_goes_on(router, worker):
    worker.hang_after("a")
    stream = router.events(COMPLETIONS, prompt="hi")
    next(stream)
    worker.script = says("taken")

    for path, body, field in bad_requests():
        reply = router.request("POST", path, body)
        context = (path, str(body)[:200], reply.body)
        assert reply.status == 400, context
        assert reply.error["type"] == "invalid_request_error", context
        assert reply.error["param"] == field and field in reply.error["message"], context
    for path in [CHAT, COMPLETIONS, "/tokenize", "/detokenize"]:
        for body in BAD_BODIES:
            reply = router.request("POST", path, body)
            assert (reply.status, reply.error["param"]) == (400, None), (path, reply.body)
            assert "JSON" in reply.error["message"]

    assert len(worker.requests) == 1
    worker.release()
    *_, last, done = stream
    assert (last["choices"][0]["finish_reason"], done) == ("stop", "[DONE]")


def test_null_empty_and_harmless_fields_change_nothing(router, worker):
    nulls = dict.fromkeys(BAD_VALUES.keys() | BAD_CHAT_VALUES.keys() - {"messages"})
    empties = {"logit_bias": {}, "stop": [], "stop_token_ids": [], "tools": [], "suffix": ""}
    harmless = {"user": "me", "store": False, "response_format": {"type": "text"}, "best_of": 1}
    harmless |= {"tool_choice": "auto", "top_k": -1, "n": 1.0, "model": "", "novel": {"a": 1}}
    harmless |= {"verbosity": "medium", "service_tier": "auto", "metadata": {"a": "b"}}
    harmless |= {"n_predict": -1, "repeat_penalty": 1, "repeat_last_n": 64, "grammar": ""}
    harmless |= {"parallel_tool_calls": False, "function_call": "none", "structured_outputs": {}}
    for fields in [{}, nulls, empties, harmless]:
        router.chat(messages=user("hi"), **fields)
    for request in worker.requests:
        request.sampling.seed = 0
        request.ClearField("request_id")
    assert worker.requests == [worker.requests[0]] * 4


def test_the_forms_that_clients_of_llama_cpp_send(router, worker):
    router.chat(messages=user("hi"))
    for _ in range(2):
        router.chat(messages=user("hi"), seed=-1, max_tokens=-1, logit_bias=[[5, 1.5], [6, False]])
    plain, first, second = worker.requests
    assert first.sampling.seed != second.sampling.seed
    assert first.max_tokens == plain.max_tokens
    assert dict(first.sampling.logit_bias) == {5: 1.5, 6: -100}


def test_every_option_reaches_the_worker(router, worker):
    sampling = {"temperature": 0.5, "top_k": 7, "top_p": 0.75, "min_p": 0.125, "seed": 9}
    sampling |= {"presence_penalty": 1.5, "frequency_penalty": -1, "repetition_penalty": 1.25}
    limits = {"max_tokens": 9, "min_tokens": 2, "stop_token_ids": [4, 5], "ignore_eos": True}
    router.complete(prompt=[1, 2], logit_bias={"3": -100}, logprobs=4, **sampling, **limits)
    sampling["logit_bias"] = {3: -100}
    expected = pb.GenerateRequest(prompt_ids=[1, 2], sampling=sampling, logprobs=4, **limits)
    expected.request_id, expected.weights_fingerprint = worker.requests[0].request_id, "weights"
    assert worker.requests == [expected]


def test_llama_cpps_names(router, worker):
    router.complete(prompt="hi", n_predict=5, repeat_penalty=1.5)
    router.chat(messages=user("hi"), n_predict=5, max_tokens=6)
    assert [(r.max_tokens, r.sampling.repetition_penalty) for r in worker.requests] == [
        (5, 1.5),
        (6, 1),
    ]
    windowed = router.post(COMPLETIONS, prompt="hi", repeat_penalty=1.5, repeat_last_n=64)
    assert windowed.error["param"] == "repeat_last_n"


SCHEMA = {"type": "object", "properties": {"zeta": {}, "alpha": {}}}
SCHEMA_TEXT = json.dumps(SCHEMA, separators=(",", ":"))
GBNF = 'root ::= "a"'


@pytest.mark.parametrize(
    ("outputs", "others", "grammar"),
    [
        (
            {"json": SCHEMA_TEXT},
            [
                {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
                {"response_format": {"type": "json_object", "schema": SCHEMA}},
                {"structured_outputs": {"json": SCHEMA}},
                {"guided_json": SCHEMA, "response_format": {"type": "text"}},
                {"json_schema": SCHEMA},
            ],
            {"kind": "KIND_JSON_SCHEMA", "text": SCHEMA_TEXT.encode()},
        ),
        (
            {"json_object": True},
            [{"response_format": {"type": "json_object"}}],
            {"kind": "KIND_JSON_SCHEMA", "text": b'{"type":"object"}'},
        ),
        ({"regex": "a+"}, [{"guided_regex": "a+"}], {"kind": "KIND_REGEX", "text": b"a+"}),
        (
            {"choice": ["a.", ""]},
            [{"guided_choice": ["a.", ""]}],
            {"kind": "KIND_ONE_OF", "parts": [{"text": b"a."}, {}]},
        ),
        (
            {"grammar": GBNF},
            [{"guided_grammar": GBNF}, {"grammar": GBNF}],
            {"kind": "KIND_GBNF", "text": GBNF.encode()},
        ),
    ],
)
def test_every_spelling_of_a_format_is_the_same_grammar(router, worker, outputs, others, grammar):
    for fields in [{"structured_outputs": outputs}, *others]:
        router.chat(messages=user("hi"), **fields)
        router.complete(prompt="hi", **fields)
    options = {"structured_outputs": outputs}
    router.inference.Chat(inference.ChatRequest(messages=user("hi"), options=options))
    router.inference.Complete(inference.CompleteRequest(prompts=[{"text": "hi"}], options=options))
    assert [r.grammar for r in worker.requests] == [pb.Grammar(**grammar)] * (2 * len(others) + 4)


def test_two_formats_are_refused_by_both_names(router):
    both = {"response_format": {"type": "json_object"}, "guided_regex": "a"}
    message = router.post(COMPLETIONS, prompt="hi", **both).error["message"]
    assert message.startswith("response_format and guided_regex")
    options = {"structured_outputs": {"regex": "a", "grammar": GBNF}}
    with pytest.raises(grpc.RpcError, match=r"outputs\.regex and structured_outputs\.grammar"):
        router.inference.Chat(inference.ChatRequest(messages=user("hi"), options=options))


def test_defaults_come_from_the_model(route, new_worker):
    defaults = {"temperature": 0.5, "top_k": 20, "top_p": 0.75, "repetition_penalty": 1.5}
    worker = new_worker(defaults=defaults | {"max_tokens": 100})
    router = route([worker])
    router.complete(prompt=[1], seed=0)
    router.complete(prompt=[1] * (CONTEXT - 30), seed=0, temperature=0, top_k=-1)
    usual, overridden = worker.requests
    assert (usual.sampling, usual.max_tokens) == (pb.TokenSampling(**defaults), 100)
    assert overridden.sampling == pb.TokenSampling(**defaults | {"temperature": 0, "top_k": 0})
    assert overridden.max_tokens == 30


def test_seeds(router, worker):
    for seed in [0, -2, 2**64 - 1]:
        router.complete(prompt="hi", seed=seed)
    assert [request.sampling.seed for request in worker.requests] == [0, 2**64 - 2, 2**64 - 1]
    router.complete(prompt=["hi", "hi"], n=2)
    router.complete(prompt="hi")
    assert len({(r.sampling.seed, r.sampling.choice) for r in worker.requests[3:]}) == 5


def test_max_completion_tokens_caps_the_output(router, worker):
    worker.script = says("a long answer")
    reply = router.chat(messages=user("hi"), max_completion_tokens=4, max_tokens=9)
    assert reply["usage"]["completion_tokens"] == 4


def test_the_edge_of_the_context(router, worker):
    overhead = router.ok("/tokenize", messages=user(""))["count"]
    for length in [CONTEXT + 9, CONTEXT]:
        reply = router.post(CHAT, messages=user("x" * (length - overhead)))
        assert (reply.status, reply.error["code"]) == (400, "context_length_exceeded")
        assert f"{length} tokens" in reply.error["message"]
        assert f"is {CONTEXT}" in reply.error["message"]
        assert "max_tokens" not in reply.error["message"]
    reply = router.chat(messages=user("x" * (CONTEXT - 1 - overhead)))
    assert reply["usage"]["total_tokens"] == CONTEXT
    assert reply["choices"][0]["finish_reason"] == "length"


def test_ids_are_bounded_by_the_model_and_not_the_tokenizer(router):
    last = VOCAB_SIZE - 1
    fields = {"logit_bias": {str(last): 1}, "stop_token_ids": [last], "echo": True}
    assert router.complete(prompt=[last], **fields)["choices"][0]["text"] == "ok"


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS, "/detokenize"])
def test_an_unknown_model_is_404_and_names_the_served_one(router, path):
    reply = router.post(path, model="gpt-4" + "é" * 9999, messages=user("a"), prompt="a", tokens=[])
    assert (reply.status, reply.error["code"]) == (404, "model_not_found")
    assert "gpt-4" in reply.error["message"] and "org/scripted" in reply.error["message"]
    assert len(reply.body) < 500


def test_a_body_as_windows_saves_it(router):
    body = "\ufeff" + json.dumps({"prompt": "é"}, indent=2, ensure_ascii=False).replace(
        "\n", "\r\n"
    )
    assert router.request("POST", COMPLETIONS, body.encode()).json["usage"]["prompt_tokens"] == 3


@pytest.mark.parametrize("path", [CHAT, "/completion", "/tokenize"])
def test_a_body_in_another_encoding_is_named(router, path):
    text = json.dumps({"prompt": "a"})
    for body, cause in [
        *((text.encode(name), "UTF-16") for name in ["utf-16", "utf-16-le", "utf-16-be"]),
        (gzip.compress(text.encode()), "gzip"),
        ('{"prompt": "é"}'.encode("cp1252"), "UTF-8"),
    ]:
        assert cause in router.request("POST", path, body).error["message"]
