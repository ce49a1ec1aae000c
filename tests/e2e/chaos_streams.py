"""The requests of the chaos test and the soak, and answers that do not depend on chunking."""

import json
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from programs import CHAT, COMPLETIONS, PATIENCE, Server, user
from stubs import inference

WORDS = ["the", "river", "gate", "opens", "größe", "🦩", "at", "noon", "and", "water", "runs", "鱻"]

Piece = tuple[int, str, list[Any], str]  # A choice's index, text, logprobs and finish reason.


@dataclass
class Answer:
    choices: dict[int, dict[str, Any]]  # Each with its text, logprobs and finish reason.
    usage: Any

    @property
    def finishes(self) -> list[str]:
        return [choice["finish"] for choice in self.choices.values()]


def join(pieces: Iterable[Piece], usage: Any) -> Answer:
    choices: dict[int, dict[str, Any]] = defaultdict(lambda: dict(text="", logprobs=[], finish=""))
    for index, text, logprobs, finish in pieces:
        choices[index]["text"] += text
        choices[index]["logprobs"] += logprobs
        choices[index]["finish"] += finish
    return Answer(dict(choices), usage)


@dataclass
class Stream:
    over_grpc: bool
    chat: bool
    prompt: str
    logprobs: int | None
    options: dict[str, Any]  # Those that HTTP and gRPC spell alike.
    streamed: bool = True

    @staticmethod
    def draw(rng: random.Random, longest: int) -> "Stream":
        chat = rng.random() < 0.5
        # Choices may find their prompt cached by each other, and usage says so. These prompts are
        # shorter than a block.
        choices = 2 if not chat and rng.random() < 0.2 else 1
        words = rng.choices(WORDS, k=1 if choices > 1 else rng.randint(2, 20))
        options = {
            "n": choices,
            "seed": rng.getrandbits(32),
            "max_tokens": rng.randint(longest // 2, longest),
            "min_tokens": rng.choice([0, 8]),
            "ignore_eos": True,  # So that every stop is a stop string.
            "stop": ["".join(rng.choices("etaoins ", k=length)) for length in (2, 3, 3)],
            "temperature": rng.choice([0.7, 1.0, 1.3]),
            "top_p": rng.choice([0.9, 1.0]),
            "top_k": rng.choice([0, 100]),
            "presence_penalty": rng.uniform(0.1, 1),
            "frequency_penalty": rng.uniform(0.1, 1),
            "repetition_penalty": rng.uniform(1.05, 1.4),
            "priority": rng.choice([-1, 0, 0, 1]),
        }
        return Stream(rng.random() < 0.5, chat, " ".join(words), rng.randint(1, 3), options)

    def run(self, router: Server, cache_salt: str) -> Answer:
        """With a salt of its own, nothing that an earlier run left in a cache changes its usage."""
        options = self.options | {"cache_salt": cache_salt}
        answer = (self._over_grpc if self.over_grpc else self._over_http)(router, options)
        assert answer.usage and all(c["logprobs"] and c["finish"] for c in answer.choices.values())
        return answer

    def _over_http(self, router: Server, options: dict[str, Any]) -> Answer:
        *chunks, last = router.events(self.path, **self.body(options))
        assert last == "[DONE]" and "error" not in chunks[-1], json.dumps([*chunks, last][-2:])
        return join((p for chunk in chunks for p in self.json_pieces(chunk)), chunks[-1]["usage"])

    def _over_grpc(self, router: Server, options: dict[str, Any]) -> Answer:
        messages = list(self.call(router.inference, options, PATIENCE))
        return join((p for message in messages for p in grpc_pieces(message)), messages[-1].usage)

    @property
    def path(self) -> str:
        return CHAT if self.chat else COMPLETIONS

    def body(self, options: dict[str, Any]) -> dict[str, Any]:
        body: dict[str, Any] = {"prompt": self.prompt, "logprobs": self.logprobs}
        if self.chat:
            scored = self.logprobs is not None
            body = dict(messages=user(self.prompt), logprobs=scored, top_logprobs=self.logprobs)
        if self.streamed:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        return body | options

    def json_pieces(self, reply: dict[str, Any]) -> Iterator[Piece]:
        for choice in reply["choices"]:
            scores = choice.get("logprobs") or {}
            if self.chat:
                text = choice["delta" if self.streamed else "message"].get("content") or ""
                logprobs = scores.get("content", [])
            else:
                text, logprobs = choice["text"], list(zip(*scores.values(), strict=True))
            yield choice["index"], text, logprobs, choice["finish_reason"] or ""

    def call(self, stub: Any, options: dict[str, Any], timeout: float) -> Any:
        """Starts the gRPC call: an iterator if it is streamed, and else a future."""
        options = options | {"logprobs": self.logprobs}
        if self.chat:
            request = inference.ChatRequest(messages=user(self.prompt), options=options)
            method = stub.ChatStream if self.streamed else stub.Chat.future
        else:
            request = inference.CompleteRequest(prompts=[{"text": self.prompt}], options=options)
            method = stub.CompleteStream if self.streamed else stub.Complete.future
        return method(request, timeout=timeout)


def grpc_pieces(message: Any) -> Iterator[Piece]:
    finishes = {inference.FINISH_REASON_STOP: "stop", inference.FINISH_REASON_LENGTH: "length"}
    for choice in message.choices:
        yield choice.index, choice.text, [*choice.logprobs], finishes.get(choice.finish_reason, "")
