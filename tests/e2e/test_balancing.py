"""Routing by cache, revisions, and overload."""

import grpc
import pytest
from programs import CHAT, COMPLETIONS, user, wait_until
from scripted_worker import CHATML, LENGTH, fails, ids, pb, says
from stubs import inference

CACHE = {"kv_cache_tokens": 8192, "cache_block_tokens": 16}
STATE = "sluice_router_worker_state"
SYSTEM = {"role": "system", "content": "Be brief. " * 50}


def request_counts(workers):
    return [len(worker.requests) for worker in workers]


def cached_tokens(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_real_replicas_keep_their_prefixes_and_salts_keep_tenants_apart(tiny_model, serve):
    server = serve(tiny_model, "--replicas", 2, "--threads", 1)
    tenants = [{"prompt": [5] * 65}, {"prompt": [6] * 65}, {"prompt": [5] * 65, "cache_salt": "x"}]
    for expected in [0, 64, 64]:
        replies = [server.complete(**tenant, max_tokens=1) for tenant in tenants]
        assert list(map(cached_tokens, replies)) == [expected] * 3


@pytest.mark.parametrize(
    ("policy", "counts"),
    [("cache-aware", [6, 0]), ("least-loaded", [3, 3]), ("round-robin", [3, 3])],
)
def test_policies(route, new_worker, policy, counts):
    workers = [new_worker(**CACHE), new_worker(**CACHE)]
    router = route(workers, "--routing-policy", policy)
    for question in range(6):
        router.chat(messages=[SYSTEM, *user(str(question))])
    assert request_counts(workers) == counts


def test_one_system_prompt_does_not_send_everything_to_one_worker(route, new_worker):
    workers = [new_worker(**CACHE), new_worker(**CACHE)]
    router = route(workers)
    bodies = [{"messages": [SYSTEM, *user(str(question))]} for question in range(40)]
    for body in bodies:
        router.chat(**body)
    in_turn = request_counts(workers)
    assert min(in_turn) > 0

    for worker in workers:
        worker.requests.clear()
        worker.hang_after()
    connections = [router.send("POST", CHAT, body) for body in bodies]
    wait_until(lambda: sum(request_counts(workers)) == 40, "all have reached a worker")
    assert min(request_counts(workers)) >= 15
    for connection in connections:
        connection.close()


def test_each_revision_gets_prompts_from_its_own_template(route, new_worker):
    old = [new_worker() for _ in range(3)]
    new = new_worker(template=CHATML + "NEW", weights_fingerprint="new")
    router = route([*old, new])
    for _ in range(40):
        router.chat(messages=user("hi"), n=2)
    assert all(request.prompt_ids[-3:] == ids("NEW") for request in new.requests)
    assert all(request.prompt_ids[-1:] == ids("\n") for w in old for request in w.requests)
    assert len(new.requests) in (18, 20, 22), "a quarter of the requests, with both their choices"
    assert [model.id for model in router.openai.models.list()] == ["org/scripted"]


def test_a_request_that_its_revisions_last_worker_refuses_is_rendered_again(route, new_worker):
    old = new_worker()
    new = new_worker(template=CHATML + "NEW", weights_fingerprint="new")

    def start_draining(request, context):
        old.draining = True
        return fails(grpc.StatusCode.UNAVAILABLE, "draining")(request, context)

    old.script, new.script = start_draining, says("new")
    router = route([old, new])
    for _ in range(4):
        assert router.chat(messages=user("hi"))["choices"][0]["message"]["content"] == "new"
    assert request_counts([old, new]) == [1, 4]
    assert all(request.prompt_ids[-3:] == ids("NEW") for request in new.requests)
    assert router.metric(STATE, replica="0", state="draining") == 1


def test_a_replica_that_keeps_failing_is_ejected_and_no_client_notices(route, new_worker):
    broken, sound = new_worker(), new_worker()
    broken.script = fails(grpc.StatusCode.INTERNAL, "logits are NaN")
    router = route([broken, sound], "--eject-after", 2, "--eject-time", 3600)
    for _ in range(10):
        assert router.complete(prompt="hi")["choices"][0]["text"] == "ok"
    assert request_counts([broken, sound]) == [2, 10]
    assert router.metric(STATE, replica="0", state="ejected") == 1


def test_full_workers_are_each_tried_before_429(route, new_worker):
    workers = [new_worker(), new_worker()]
    workers[0].script = fails(grpc.StatusCode.RESOURCE_EXHAUSTED, "the queue is full")
    router = route(workers)
    router.complete(prompt="hi")
    workers[1].script = workers[0].script
    reply = router.post(COMPLETIONS, prompt="hi", stream=True)
    assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
    with pytest.raises(grpc.RpcError) as error:
        router.inference.Complete(inference.CompleteRequest(prompts=[{"text": "hi"}]))
    assert error.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert request_counts(workers) == [3, 3]


def test_the_router_bounds_its_open_requests(route, worker):
    router = route([worker], "--max-concurrent-requests", 1)
    worker.hang_after("a")
    stream = router.events(COMPLETIONS, prompt="hi")
    next(stream)
    reply = router.post(COMPLETIONS, prompt="hi")
    assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
    assert router.get("/health").status == 200
    worker.release()
    list(stream)
    router.complete(prompt="hi")


def test_priority_salt_and_deadline_reach_the_worker(router, worker):
    remaining = []

    def script(request, context):
        remaining.append(context.time_remaining())
        return says("ok")(request, context)

    worker.script = script
    router.complete(prompt="hi", priority=-2, cache_salt="tenant")
    assert (worker.requests[0].priority, worker.requests[0].cache_salt) == (-2, b"tenant")
    router.inference.Complete(inference.CompleteRequest(prompts=[{"text": "hi"}]), timeout=1000)
    # gRPC rounds a timeout up to three digits on each hop.
    assert remaining[0] > 1e6 and 900 < remaining[1] < 1030


def test_a_message_beyond_grpcs_default_limit_passes(route, new_worker):
    worker = new_worker(max_model_len=70_000)
    top = {"top_ids": range(20), "top_logprobs": [-1.0] * 20}
    scores = [{"id": 97, "logprob": -1.0, **top}] * 60_000
    message = pb.GenerateResponse(tokens=scores, finish=LENGTH)
    assert message.ByteSize() > 6 << 20
    worker.script = lambda *_: [message]
    assert route([worker]).complete(prompt="hi")["choices"][0]["text"] == "a" * 60_000
