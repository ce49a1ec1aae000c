"""`sluice generate`: one prompt, and files of them."""

import json
import os
import re
import signal
import subprocess
import threading

import grpc
import pytest
from programs import (
    BIN_DIR,
    PATIENCE,
    ROOT,
    descendants,
    environment,
    is_gone,
    refusal,
    user,
    wait_until,
)
from scripted_worker import BOS, EOS, TURN, fails, ids, says
from terminal import Terminal

REAL = json.loads((ROOT / "tests/fixtures/smollm2/expected.json").read_text())
GREEDY = ("--temp", 0, "--ignore-eos", "--extra-body", '{"return_token_ids": true}')


def start(*flags, **options):
    command = [BIN_DIR / "sluice", "generate", *map(str, flags)]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen(command, env=environment(), **pipes | options)


def generate(*flags, stdin=b"", code=0):
    """Its standard output and error."""
    output, errors = (process := start(*flags)).communicate(stdin, PATIENCE)
    assert process.returncode == code, errors
    return output.decode(), errors.decode()


def results(output):
    return [json.loads(line) for line in output.split("\n")[:-1]]


def jsonl(path, *entries):
    path.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    return path


def repeats_prompt(request, context):
    return says(*(id for id in request.prompt_ids if id < BOS))(request, context)


@pytest.fixture
def url(router, worker):
    """Of a server that answers with the text of each prompt."""
    worker.script = repeats_prompt
    return ("--url", router.url)


def test_an_entry_outranks_a_flag_in_any_spelling(url, worker, tmp_path):
    file = jsonl(tmp_path / "a.jsonl", {"prompt": "hi", "n_predict": 6, "repeat_penalty": 2})
    generate(*url, "-f", file, "-n", 3, "--repeat-penalty", 1.5)
    (request,) = worker.requests
    assert (request.max_tokens, request.sampling.repetition_penalty) == (6, 2)


def test_an_id_is_never_rounded(url, tmp_path):
    entries = [{"id": id, "prompt": "hi"} for id in (2**64 - 1, 10**22)]
    kept, refused = results(generate(*url, "-f", jsonl(tmp_path / "a.jsonl", *entries), code=1)[0])
    assert kept["id"] == 2**64 - 1 and "line 2: its id" in refused["error"]


def test_input_beside_a_prompt_is_not_dropped_in_silence(url, tmp_path):
    (file := tmp_path / "text").write_text("a document")
    with file.open() as text:
        output, errors = start(*url, "-p", "hi", stdin=text).communicate(timeout=PATIENCE)
    assert output == b"hi\n" and b"Standard input is not read" in errors


def test_several_choices_of_one_prompt_are_all_shown(url):
    (result,) = results(generate(*url, "-p", "hi", "--extra-body", '{"n": 2}')[0])
    assert [choice["text"] for choice in result["choices"]] == ["hi", "hi"]


def test_messages_of_the_wrong_type_give_way_to_the_prompt(url):
    output, _ = generate(*url, "-p", "hi", "--chat", "--extra-body", '{"messages": 7}')
    assert output == "user\nhi\nassistant\n\n"


def clear_runs(expected):
    """Those in which transformers' choice is nowhere a near-tie."""
    return [
        run
        for run in expected["runs"]
        if all(
            best - second > 2 * expected["tolerance"]
            for best, second in zip(run["output_logprobs"], run["runner_up_logprobs"], strict=True)
        )
    ]


def test_a_greedy_batch_equals_transformers_on_a_tiny_model(tiny_model, tmp_path):
    runs = clear_runs(json.loads((tiny_model / "expected.json").read_text()))
    file = jsonl(tmp_path / "p.jsonl", *({"prompt": run["prompt_ids"]} for run in runs))
    output, errors = generate(tiny_model, "-f", file, "-n", 24, *GREEDY)
    assert len(runs) == 4 and errors == ""
    assert [line["token_ids"] for line in results(output)] == [run["output_ids"] for run in runs]


def test_a_greedy_batch_equals_transformers_on_the_real_model(real_model, tmp_path):
    runs = [run for run in clear_runs(REAL) if len(run["prompt_ids"]) < 100]
    entries = [run["request"].get("prompt") or run["request"]["messages"] for run in runs]
    (tmp_path / "p.json").write_text(json.dumps(entries, indent=2))
    output, _ = generate("-m", real_model, "-f", tmp_path / "p.json", "-n", 64, *GREEDY)
    assert len(runs) >= 15
    assert [line["token_ids"] for line in results(output)] == [run["output_ids"] for run in runs]


def test_one_greedy_prompt_prints_the_text_of_transformers_tokens(real_server):
    run = REAL["runs"][1]
    output, _ = generate(
        "--url", real_server.url, "-p", run["request"]["prompt"], "-n", 64, *GREEDY
    )
    assert output == real_server.ok("/detokenize", tokens=run["output_ids"])["prompt"] + "\n"


def test_a_prompt_comes_from_a_flag_a_file_or_a_pipe(url, tmp_path):
    (tmp_path / "p.txt").write_bytes("é\\n\r\nb\r\n".encode("utf-16"))
    assert generate(*url, "-p", r"a\nb\x41 \d") == ("a\nbA \\d\n", "")
    assert generate(*url, "-p", r"a\nb", "--no-escape") == ("a\\nb\n", "")
    assert generate(*url, "-p", "--top_k") == ("--top_k\n", "")
    assert generate(*url, "-f", tmp_path / "p.txt") == ("é\\n\nb\n", "")
    assert generate(*url, stdin=b"a\x1b[0m\n") == ("a\x1b[0m\n", "")


def test_the_sampling_flags_reach_the_worker(url, worker):
    flags = "--temp 0.5 --top-k 7 --top_p 0.25 --min-p 0.125 --repeat_penalty 1.5 -s 4294967295"
    more = "--presence-penalty 1 --frequency-penalty -1 -l 65+2 -l 66-inf -n 9 --ignore-eos"
    assert generate(*url, *flags.split(), *more.split(), "-r", r"\n", "-p", r"ab\ncd")[0] == "ab\n"
    request, sampling = worker.requests[0], worker.requests[0].sampling
    assert (request.max_tokens, request.ignore_eos, sampling.seed) == (9, True, 2**32 - 1)
    assert (sampling.temperature, sampling.top_k, sampling.top_p) == (0.5, 7, 0.25)
    assert (sampling.min_p, sampling.repetition_penalty) == (0.125, 1.5)
    assert (sampling.presence_penalty, sampling.frequency_penalty) == (1, -1)
    assert dict(sampling.logit_bias) == {65: 2, 66: -100}


def test_a_system_prompt_or_chat_uses_the_template(url, worker):
    def turn(role, text):
        return ids(TURN, f"{role}\n{text}", EOS, "\n")

    generate(*url, "-p", "U", "-cnv")
    generate(*url, "-p", "U", "-sys", "S")
    end = [*turn("user", "U"), *ids(TURN, "assistant\n")]
    assert [list(request.prompt_ids) for request in worker.requests] == [
        [BOS, *end],
        [BOS, *turn("system", "S"), *end],
    ]


@pytest.mark.parametrize("limit", [-1, 5000])
def test_an_answer_runs_to_the_end_of_the_context(new_worker, route, limit):
    worker = new_worker(max_model_len=20)
    worker.script = says("x" * 99)
    url = route([worker]).url
    output, errors = generate("--url", url, "-p", "abcd", "-n", limit)
    assert output == "x" * 15 + "\n" and "the context of 20 tokens is full" in errors
    assert "prompt has 31 tokens" in refusal("generate", "--url", url, "-p", "a" * 30, "-n", limit)


def test_a_schema_or_a_grammar_binds_the_answer(tiny_server):
    schema = json.dumps({"enum": ["north", "south"]})
    output, _ = generate("--url", tiny_server.url, "-p", "a", "-j", schema, "-s", 1)
    assert json.loads(output) in ("north", "south")
    grammar = r'root ::= "x\n" [0-9]'
    output, _ = generate("--url", tiny_server.url, "-p", "a", "--grammar", grammar)
    assert re.fullmatch(r"x\n\d\n", output)


def test_a_bad_line_is_reported_by_number_and_the_rest_are_answered(url, tmp_path):
    lines = [
        '"a"',
        "",
        '{"prompt": "cut',
        '{"id": "long", "prompt": "abcdef", "max_tokens": 3, "temprature": 0}',
        '{"id": 5, "prompt": "b", "top_p": 7}',
        json.dumps(user("c")),
        '{"prompt": "d", "n": 2}',
    ]
    (tmp_path / "p.jsonl").write_text("\n".join(lines))
    output, errors = generate(*url, "-f", tmp_path / "p.jsonl", "-n", 6, code=1)
    first, cut, long, wrong, dialog, twice = results(output)
    usage = {"prompt_tokens": 2, "completion_tokens": 2}
    assert first == {"index": 0, "text": "a", "finish_reason": "stop", "usage": usage}
    assert cut["index"] == 1 and cut["error"].startswith("line 3: not valid JSON")
    assert (long["id"], long["text"], long["finish_reason"]) == ("long", "abc", "length")
    assert wrong["id"] == 5 and wrong["error"].startswith("line 5: top_p must be from 0 to 1")
    assert dialog["text"] == "user\nc"
    assert [choice["text"] for choice in twice["choices"]] == ["d", "d"]
    for said in ["p.jsonl, line 3: ", "p.jsonl, line 5: ", "mean temperature?", "2 of 6 prompts"]:
        assert said in errors


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_gives_the_same_results(url, encoding):
    data = '"é"\r\n\r\n{"prompt": "🦩"}'.encode(encoding)
    output, _ = generate(*url, "--input-format", "jsonl", stdin=data)
    assert [line["text"] for line in results(output)] == ["é", "🦩"]


@pytest.fixture
def held_batch(cleanup, url, worker, tmp_path):
    """A run of a, b, c and d in which b waits for an event, once a is written and the rest done."""
    release = threading.Event()

    def script(request, context):
        if request.prompt_ids[1] == ord("b"):
            release.wait(PATIENCE)
        return repeats_prompt(request, context)

    worker.script = script
    # With room for two, e starts only when d has been taken in.
    file = jsonl(tmp_path / "p.jsonl", *"abcde")
    process = cleanup.enter_context(start(*url, "-f", file, "--max-concurrency", 2, bufsize=0))
    cleanup.callback(release.set)
    assert json.loads(process.stdout.readline())["text"] == "a"
    wait_until(lambda: len(worker.requests) == 5, "the last has started")
    return process, release


def test_results_are_written_in_input_order_as_they_become_ready(held_batch):
    process, release = held_batch
    release.set()
    output, _ = process.communicate(timeout=PATIENCE)
    assert [line["text"] for line in results(output.decode())] == list("bcde")


def test_ctrl_c_keeps_what_is_done(held_batch):
    process, _ = held_batch
    process.send_signal(signal.SIGINT)
    output, errors = process.communicate(timeout=PATIENCE)
    done = [(line["index"], line["text"]) for line in results(output.decode())]
    assert done in ([(2, "c"), (3, "d")], [(2, "c"), (3, "d"), (4, "e")])
    assert process.returncode == 130 and f"{len(done) + 1} of 5 done" in errors.decode()


def test_an_overloaded_server_is_asked_again(route, worker, tmp_path):
    worker.script = repeats_prompt
    router = route([worker], "--max-concurrent-requests", 2)
    prompts = [f"{number} " * 20 for number in range(30)]
    output, _ = generate("--url", router.url, "-f", jsonl(tmp_path / "p.jsonl", *prompts))
    assert [line["text"] for line in results(output)] == prompts


def test_a_terminal_gets_a_progress_bar_and_a_file_only_results(url, tmp_path):
    file = jsonl(tmp_path / "p.jsonl", "a", "b")
    with (
        open(tmp_path / "out", "w") as output,
        Terminal("generate", *url, "-f", file, "--timings", stdout=output) as terminal,
    ):
        assert terminal.wait() == 0
    assert re.search(r"\[ +\] 0/2.*prefill: .* 4 tokens.*decode: .* 2 tokens", terminal.text, re.S)
    assert [line["text"] for line in results((tmp_path / "out").read_text())] == ["a", "b"]


def test_a_terminal_shows_the_prompt_and_gets_no_control_sequence_from_the_model(url, worker):
    worker.script = says("\x1b[2J")
    with Terminal("generate", *url, "--color", "-p", "Hi") as terminal:
        assert terminal.wait() == 0
    assert terminal.screen == b"\x1b[33mHi\x1b[0m\\u001b[2J\r\n"


def test_a_failure_in_mid_answer_keeps_the_text_and_fails(url, worker):
    worker.script = fails(grpc.StatusCode.INTERNAL, "no luck", after="So far")
    output, errors = generate(*url, "-p", "a", code=1)
    assert output == "So far\n" and "no luck" in errors


def test_a_full_disk_is_an_error(url):
    with open("/dev/full", "w") as full, start(*url, "-p", "a", stdout=full) as process:
        assert b"No space left" in process.communicate(timeout=PATIENCE)[1]
    assert process.returncode == 1


@pytest.mark.parametrize("ending", [signal.SIGPIPE, signal.SIGINT, signal.SIGKILL])
def test_however_it_ends_it_is_quiet_and_leaves_no_worker(slow_model, ending):
    with start(slow_model, "--load-format", "dummy", "-p", "a", "--ignore-eos") as process:
        assert process.stdout.read(1)
        (worker,) = descendants(process.pid)
        if ending == signal.SIGPIPE:
            process.stdout.close()
        else:
            process.send_signal(ending)
        assert process.wait(PATIENCE) == (-9 if ending == signal.SIGKILL else 128 + ending)
        assert process.stderr.read() == b""
    wait_until(lambda: is_gone(worker), "the worker is gone")


def test_a_local_model_is_served_to_nobody_else(slow_model):
    with start(slow_model, "--load-format", "dummy", "-p", "a", "--ignore-eos") as process:
        assert process.stdout.read(1)
        files = f"/proc/{process.pid}/fd"
        sockets = {os.readlink(f"{files}/{name}") for name in os.listdir(files)}
        with open("/proc/net/tcp") as table:
            rows = [line.split() for line in table]
        ours = [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]
        assert ours and all(address.startswith("0100007F:") for address in ours)
        urls = [f"http://127.0.0.1:{int(address[9:], 16)}" for address in ours]
        assert any("HTTP 401" in refusal("generate", "--url", url, "-p", "a") for url in urls)
        process.kill()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["-p", ""], "--prompt: the value is empty"),
        (["-p", r"caf\xe9"], "--prompt: "),
        (["-f", "/absent.jsonl"], "/absent.jsonl: No such file"),
        (["-p", "a", "-f", "/absent.txt"], "not both"),
        (["-p", "a", "--top-p", 2], "--top-p"),
        (["-p", "a", "-l", "seven"], "15043+1"),
        (["-p", "a", "--extra-body", "[]"], "--extra-body must be a JSON object"),
        (["-p", "a", "--url", "localhost"], "must start with http://"),
        (["-p", "a", "-i"], "Use sluice chat"),
        (["-p", "a"], "/absent-model"),
    ],
)
def test_bad_input_is_named_before_the_model_is_looked_for(flags, cause):
    assert cause in refusal("generate", "-m", "/absent-model", *flags)


def test_a_missing_model_or_prompt_is_named(tiny_model):
    assert "no model was given" in refusal("generate", "-p", "a")
    with Terminal("generate", tiny_model) as terminal:
        assert terminal.wait() == 2
    assert "no prompt was given" in terminal.text
