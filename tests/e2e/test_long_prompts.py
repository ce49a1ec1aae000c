"""A prompt far beyond the context is refused without being tokenized to its end."""

from programs import CHAT, COMPLETIONS, user
from scripted_worker import CONTEXT

COUNTED = CONTEXT + 65_536


def test_a_refusal_counts_only_so_far_and_tokenize_counts_all(router):
    overhead = router.ok("/tokenize", prompt="")["count"]
    text = "x" * (COUNTED - overhead)
    for reply, length in [
        (router.post(COMPLETIONS, prompt=text), COUNTED),
        (router.post(COMPLETIONS, prompt=text + "x"), f"more than {COUNTED}"),
        (router.post(CHAT, messages=user("x" * 8_000_000)), f"more than {COUNTED}"),
    ]:
        assert (reply.status, reply.error["code"]) == (400, "context_length_exceeded")
        assert f"has {length} tokens" in reply.error["message"]
        assert f"is {CONTEXT}" in reply.error["message"]
    assert router.ok("/tokenize", prompt=text + "x" * 9)["count"] == COUNTED + 9
