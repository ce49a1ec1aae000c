"""The short form of the soak. scripts/soak.sh is the long one."""

import pytest
import soak
from programs import COMPLETIONS, start_worker, wait_until
from stubs import worker as pb
from stubs import worker_grpc


def test_overload_and_faults_change_no_answer_and_leave_nothing_behind():
    result = soak.run(seconds=2, kinds=40, warm_up=120)
    assert not result.failures, "\n".join(result.failures)
    assert all(result.tally[name] for name in [*soak.OUTCOMES, *soak.FAULTS])


def expect_memory_back(server, before, end_burst):
    if soak.holds_freed_memory(server):
        pytest.skip("the sanitizer holds freed memory")
    growth = soak.Holdings.of(server).mebibytes - before
    assert growth > 8
    end_burst()
    wait_until(lambda: soak.Holdings.of(server).mebibytes < before + growth / 2, "memory is back")


def test_an_idle_router_gives_back_the_memory_of_a_burst(router, worker):
    worker.hang_after()
    before = soak.Holdings.of(router).mebibytes
    body = b'{"prompt": "hi"}'.ljust(100_000)
    connections = [router.send("POST", COMPLETIONS, body) for _ in range(200)]
    wait_until(lambda: len(worker.requests) == 200, "all have reached the worker")
    expect_memory_back(router, before, lambda: [each.close() for each in connections])


def test_an_idle_worker_gives_back_the_memory_of_a_burst(cleanup, slow_model):
    flags = ["--load-format=dummy", "--threads=1", "--max-num-seqs=1", "--memory-bandwidth=10"]
    server = cleanup.enter_context(start_worker(slow_model, *flags))
    stub = worker_grpc.WorkerStub(server.channel)
    calls = [stub.Generate(pb.GenerateRequest(prompt_ids=[5], max_tokens=60000, ignore_eos=True))]
    next(calls[0])
    before = soak.Holdings.of(server).mebibytes
    calls += [stub.Generate(pb.GenerateRequest(prompt_ids=[5] * 20_000)) for _ in range(200)]
    server.wait_for_metric("sluice_num_requests_waiting", 200)
    expect_memory_back(server, before, lambda: [call.cancel() for call in reversed(calls)])
