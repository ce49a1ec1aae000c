"""SentencePiece's spaces and byte tokens, and Llama 2's chat format, over HTTP and gRPC."""

import json
import shutil

import grpc
import pytest
from answers import published
from programs import CHAT, COMPLETIONS, FREE_PORTS, ROOT, refusal, start_serve, user
from scripted_worker import says
from stubs import inference as pb
from stubs import worker as worker_pb

FIXTURES = ROOT / "tests/fixtures/sentencepiece"
TOKENIZER = (FIXTURES / "words.json").read_bytes()
VOCAB = json.loads(TOKENIZER)["model"]["vocab"]
DIALOGS = json.loads((FIXTURES / "expected.json").read_bytes())["trained"]["dialogs"]
LLAMA_PROMPTS = json.loads((FIXTURES.parent / "chat/llama_prompts.json").read_bytes())["ids"]
BOS = VOCAB["<s>"]
DODO = [VOCAB[f"<0x{byte:02X}>"] for byte in "🦤".encode()]
ANSWER = [VOCAB["▁a"], VOCAB["▁"], *DODO, VOCAB["▁a"]]
ANSWER_TEXT = "a 🦤 a"


@pytest.fixture
def pieces(new_worker, route):
    """A router over a worker with a SentencePiece-style tokenizer, which always says ANSWER."""
    template = b"{% for m in messages %}<s>{{ m.content }}{% endfor %}"
    text = worker_pb.TextAssets(tokenizer_json=TOKENIZER, chat_template=template)
    worker = new_worker(text=text, vocab_size=1000)
    worker.script = says(*ANSWER)
    return route([worker])


@pytest.mark.parametrize(("prompt", "space"), [("red green", " "), ("", "")])
def test_a_prompt_and_its_completion_are_the_decode_of_all_ids(pieces, prompt, space):
    [choice] = pieces.complete(prompt=prompt, return_token_ids=True)["choices"]
    assert choice["text"] == space + ANSWER_TEXT
    [bos, *prompt_ids] = choice["prompt_token_ids"]
    assert [bos, *prompt_ids] == pieces.ok("/tokenize", prompt=prompt)["tokens"] and bos == BOS
    assert pieces.ok("/detokenize", tokens=prompt_ids + ANSWER)["prompt"] == prompt + choice["text"]

    deltas = [chunk["choices"][0]["text"] for chunk in pieces.chunks(COMPLETIONS, prompt=prompt)]
    assert "".join(deltas) == choice["text"]
    request = pb.CompleteRequest(prompts=[{"text": prompt}], options={"logprobs": 1})
    parts = [part for m in pieces.inference.CompleteStream(request) for part in m.choices]
    assert "".join(part.text for part in parts) == choice["text"]
    assert b"".join(e.token for part in parts for e in part.logprobs) == choice["text"].encode()


def test_a_chat_answer_starts_without_a_space(pieces):
    [choice] = pieces.chat(messages=user("hi"), logprobs=True, top_logprobs=1)["choices"]
    assert choice["message"]["content"] == ANSWER_TEXT
    entries = choice["logprobs"]["content"]
    assert b"".join(bytes(entry["bytes"]) for entry in entries) == ANSWER_TEXT.encode()
    assert [entries[0]["token"], entries[0]["top_logprobs"][0]["token"]] == ["a", "a"]

    chunks = pieces.chunks(CHAT, messages=user("hi"))
    assert "".join(c["choices"][0]["delta"].get("content", "") for c in chunks) == ANSWER_TEXT
    request = pb.ChatRequest(messages=user("hi"), options={"logprobs": 0})
    [over_grpc] = pieces.inference.Chat(request).choices
    assert over_grpc.text == ANSWER_TEXT
    assert b"".join(entry.token for entry in over_grpc.logprobs) == ANSWER_TEXT.encode()


def test_a_continued_message_keeps_the_space(pieces):
    messages = [*user("hi"), {"role": "assistant", "content": "It is"}]
    [choice] = pieces.chat(messages=messages, continue_final_message=True)["choices"]
    assert choice["message"]["content"] == " " + ANSWER_TEXT


def llama_folder(folder):
    """For --load-format dummy, with a tokenizer.model and no chat template."""
    folder.mkdir()
    shutil.copy(FIXTURES / "tokenizer.model", folder)
    config = json.loads((ROOT / "tests/fixtures/models/gqa-bf16/config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"vocab_size": 900}))
    return folder


DUMMY = ("--load-format", "dummy", "--threads", 1)


@pytest.fixture(scope="module")
def llama2(tmp_path_factory):
    with start_serve(llama_folder(tmp_path_factory.mktemp("m") / "Llama-2-chat"), *DUMMY) as server:
        yield server


def test_an_old_llama2_chats_with_the_ids_of_metas_reference(llama2):
    assert "looks like Llama 2" in llama2.log
    for dialog in DIALOGS:
        reply = llama2.chat(messages=dialog["messages"], max_tokens=1, return_token_ids=True)
        assert reply["prompt_token_ids"] == dialog["ids"]
        assert llama2.ok("/tokenize", messages=dialog["messages"])["tokens"] == dialog["ids"]


def test_llama2_refuses_roles_that_do_not_alternate(llama2):
    reply = llama2.post(CHAT, messages=user("a") + user("b"))
    assert (reply.status, reply.error["param"]) == (400, "messages")
    assert "roles must alternate" in reply.error["message"]
    with pytest.raises(grpc.RpcError) as caught:
        llama2.inference.Chat(pb.ChatRequest(messages=user("a") + user("b")))
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT


@pytest.mark.parametrize("prompt", ["The ferry 🦤 1", "1 a", "a</s>The ferry", " a"])
def test_echoed_tokens_spell_the_clients_text(llama2, prompt):
    options = {"max_tokens": 0, "logprobs": 0}
    request = pb.CompleteRequest(prompts=[{"text": prompt}], echo=True, options=options)
    [choice] = llama2.inference.Complete(request).choices
    assert choice.text == prompt
    assert b"".join(entry.token for entry in choice.logprobs) == prompt.encode()


def test_the_default_system_prompt_goes_into_the_first_turn(serve, tmp_path):
    with_system = DIALOGS[1]
    system, *turns = with_system["messages"]
    folder = llama_folder(tmp_path / "llama2")
    server = serve(folder, *DUMMY, "--default-system-prompt", system["content"])
    assert server.ok("/tokenize", messages=turns)["tokens"] == with_system["ids"]
    assert "messages[1] has" in server.post(CHAT, messages=turns * 2).error["message"]


def test_another_model_without_a_template_serves_completions_only(serve, tmp_path):
    server = serve(llama_folder(tmp_path / "other"), *DUMMY)
    reply = server.post(CHAT, messages=user("hi"))
    assert reply.status == 400 and "--chat-template" in reply.error["message"]
    assert server.complete(prompt="hi", max_tokens=1)["usage"]["completion_tokens"] == 1


def test_a_cut_tokenizer_model_is_named(tmp_path):
    folder = llama_folder(tmp_path / "cut")
    (folder / "tokenizer.model").write_bytes((FIXTURES / "tokenizer.model").read_bytes()[:5000])
    assert "tokenizer.model: not a whole" in refusal("serve", folder, *DUMMY, *FREE_PORTS)


@pytest.mark.parametrize("name", LLAMA_PROMPTS)
def test_a_llama_chat_has_the_ids_that_transformers_gives(new_worker, route, name):
    text = worker_pb.TextAssets(
        tokenizer_json=(FIXTURES.parent / "tokenizers/llama3_style.json").read_bytes(),
        tokenizer_config_json=b'{"bos_token": "<|begin_of_text|>"}',
        chat_template=published(name).encode(),
    )
    worker = new_worker(text=text, vocab_size=1000, max_model_len=1000)
    reply = route([worker]).chat(messages=user("ping"))
    assert list(worker.requests[0].prompt_ids) == LLAMA_PROMPTS[name]
    assert reply["usage"]["prompt_tokens"] == len(LLAMA_PROMPTS[name])
