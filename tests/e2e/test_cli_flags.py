"""Command lines of vLLM and llama.cpp, with only the program's name changed."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess

import pytest
from programs import BIN_DIR, FREE_PORTS, PATIENCE, ROOT, Server, refusal, run

GGUF = ROOT / "tests/fixtures/gguf/llama/model.gguf"  # With a context of 512.


@pytest.fixture
def private_network(cleanup):
    """A launcher to where the usual ports are free: a network namespace, or failing that, here."""
    command = ["unshare", "-rn", "sh", "-c", "ip link set lo up && echo && exec cat"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    holder = cleanup.enter_context(subprocess.Popen(command, **pipes))
    if holder.stdout.readline():
        return ["nsenter", "--preserve-credentials", "-U", "-n", "-t", str(holder.pid)]
    for port in (8000, 8001, 8080):
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            pytest.skip(f"port {port} is taken, and no network namespace can be made")
    return []


def post(launcher, url, **fields):
    command = [*launcher, "curl", "-sS", "--fail-with-body", "--noproxy", "*", url]
    command += ["-H", "Content-Type: application/json", "-d", json.dumps(fields)]
    return json.loads(subprocess.check_output(command, timeout=PATIENCE))


def test_vllms_first_example_runs(cleanup, private_network):
    model = str(ROOT / "tests/fixtures/gguf/llama")
    line = f"sluice serve --model {shlex.quote(model)} --tensor-parallel-size 2"
    server = cleanup.enter_context(Server(*shlex.split(line), launcher=private_network))
    url = "http://localhost:8000/v1/completions"
    reply = post(private_network, url, model=model, prompt="San Francisco is a")
    assert reply["model"] == model and reply["usage"]["completion_tokens"] > 0
    assert "2 ranks" in server.log


def test_a_llama_server_line_runs(cleanup, private_network):
    line = f"sluice serve -m {shlex.quote(str(GGUF))} -c 4096 -ngl 100 -t 1 --port 8080"
    server = cleanup.enter_context(Server(*shlex.split(line), launcher=private_network))
    reply = post(private_network, "http://localhost:8080/v1/completions", prompt="a", max_tokens=1)
    assert reply["usage"]["completion_tokens"] == 1
    for said in ["--n-gpu-layers 100 is ignored", "not the 4096 of", "1 thread", "context 512 "]:
        assert said in server.log


def test_a_llama_cli_line_runs():
    line = (
        f"sluice generate -m {shlex.quote(str(GGUF))} --color -c 4096 --temp 0.7"
        ' --repeat_penalty 1.1 -n -1 -p "[INST] … [/INST]"'
    )
    result = run(*shlex.split(line))
    assert result.returncode == 0, result.stderr
    assert result.stdout.endswith("\n") and "[INST]" not in result.stdout
    seeded = [run(*shlex.split(line), "-s", seed).stdout for seed in (1, 1, 2)]
    assert seeded[0] == seeded[1] != seeded[2]


def test_a_long_vllm_line_serves_and_says_what_it_passes_over(serve, tiny_model):
    flags = (
        "--trust_remote_code --enable-prefix-caching --max-model-len 1k --kv-cache-dtype bfloat16"
        " --seed 42 --swap-space 16 --disable-log-requests --enable-auto-tool-choice -pp 1 -dp 2"
        " --tool-call-parser hermes --reasoning-parser=qwen3 --max-num-batched-tokens 0.25K"
    )
    server = serve(tiny_model, *flags.split())
    assert server.get("/v1/models").json["data"][0]["max_model_len"] == 1000
    assert server.metric("sluice_router_worker_up") == 2
    assert len(re.findall(r"warning .*: --\S+ is ignored\. \w", server.log)) == 8
    assert "--kv-cache-dtype bfloat16 is taken as --kv-cache-dtype=auto" in server.log


def test_a_long_llama_server_line_serves(cleanup):
    flags = "-fa --alias a,b -fa on -np 2 -ub 64 -ctk q8_0 -ctv q8_0 -ngl all -t -1 --jinja -c 200"
    server = cleanup.enter_context(Server("sluice", "serve", *flags.split(), GGUF, *FREE_PORTS))
    models = server.get("/v1/models").json["data"]
    assert [(model["id"], model["max_model_len"]) for model in models] == [("a", 200), ("b", 200)]
    assert server.metric("sluice_cache_config_info", cache_dtype="float16") == 1


@pytest.mark.parametrize(
    "flags",
    [
        ["--temp", 0, "-n", 24],
        ["--override-generation-config", '{"top_k": 1, "max_new_tokens": 24}'],
    ],
)
def test_sampling_flags_are_the_defaults_of_requests(serve, tiny_model, flags):
    expected = json.loads((tiny_model / "expected.json").read_text())["runs"][1]
    server = serve(tiny_model, *flags)
    request = {"prompt": expected["prompt_ids"], "ignore_eos": True, "return_token_ids": True}
    assert server.complete(**request)["choices"][0]["token_ids"] == expected["output_ids"]
    own = server.complete(temperature=2, top_k=0, seed=1, max_tokens=30, **request)["choices"][0]
    assert len(own["token_ids"]) == 30 and own["token_ids"][:24] != expected["output_ids"]


@pytest.mark.parametrize("flags", [["-n", -1], ["--generation-config", "vllm"]])
def test_the_models_own_limit_can_be_lifted(tiny_model, tmp_path, flags):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    (model / "generation_config.json").write_text('{"max_new_tokens": 3}')
    line = ["sluice", "generate", model, "-c", 32, "-p", "a", "--ignore-eos", "--json"]
    assert json.loads(run(*line).stdout)["usage"]["completion_tokens"] == 3
    assert sum(json.loads(run(*line, *flags).stdout)["usage"].values()) == 32


def test_hf_repo_takes_the_q4_k_m_of_several_or_the_only_one(tmp_path):
    def loaded(*flags):
        result = run("sluice", "generate", "-hf", tmp_path, *flags, "-p", "a", "-n", 1, "-v")
        assert result.returncode == 0, result.stderr
        return re.search(r"Loaded .* weights [^(]*\((.*?)\)", result.stderr)[1].lower()

    os.symlink(GGUF, tmp_path / "m.F16.gguf")
    assert "q4_k" not in loaded()
    os.symlink(ROOT / "tests/fixtures/quantized/q4_k_m/model.gguf", tmp_path / "m.Q4_K_M.gguf")
    assert "q4_k" in loaded()
    assert "q4_k" not in loaded("-hff", "m.F16.gguf")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("sreve", "Did you mean serve?"),
        ("serve --max_model_length 9", "Did you mean --max-model-len?"),
        ("serve --trust-remote-cod", "Did you mean --trust-remote-code?"),
        ("generate --tmep 0", "Did you mean --temp?"),
        ("serve -pp 2", "-pp is not supported. A replica is divided by --tensor-parallel-size"),
        ("serve --enable-lora", "Merge the adapter"),
        ("serve -p hello", "-p (--prompt) is not a flag of this command"),
        ("serve -c", "-c needs a value"),
        (f"serve {GGUF} -c 64 --max-model-len 64", "Give one"),
        ("serve --override-generation-config {}x", "--override-generation-config: not valid JSON"),
    ],
)
def test_a_refusal_gives_the_nearest_thing(line, said):
    assert said in refusal(*line.split())


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("serve M --speculative-config.method draft_model", "no --speculative-model is given"),
        ("""serve M -sc '{"method": "ngram", "model": "d"}'""", "uses no --speculative-model"),
        ("serve M --quantization awq", "only fp8, llm-int8 and q8_0"),
        ("serve M --load-format pt --port 0 --grpc-port 0", "has its weights in"),
        ("serve M -tp 9", "from 1 to 8"),
        ("generate M -p a -f b", "not both"),
        ("chat --url localhost", "must start with http://"),
        ("plan M --gpu h200 --device cpu", "Drop one"),
        ("perplexity M", "MODEL FILE"),
    ],
)
def test_flags_that_cannot_work_exit_with_2_so_that_nothing_restarts_them(tiny_model, line, said):
    result = run("sluice", *(tiny_model if word == "M" else word for word in shlex.split(line)))
    assert result.returncode == 2 and said in result.stderr


def test_a_list_may_be_one_word_in_brackets(serve, tiny_model):
    server = serve(tiny_model, "--served-model-name=[a,b]")
    assert [model["id"] for model in server.get("/v1/models").json["data"]] == ["a", "b"]


def manual_rows():
    for line in (ROOT / "docs/migrating.md").read_text().splitlines():
        if line.startswith("| `-"):
            names, when, outcome, _ = (cell.strip() for cell in line.split("|")[1:-1])
            values, _, commands = f" {when}".replace("`", "").partition(" in ")
            yield (
                re.findall("`(.*?)`", names),
                re.findall(r"[^ ,]+", values),
                re.findall(r"\w+", commands),
                outcome,
            )


def test_every_flag_in_the_manual_has_its_outcome_in_some_command():
    def said(command, name, value):
        """What the flag leads to before the next, which ends the parsing."""
        arguments = [BIN_DIR / "sluice", command, f"{name}={value}", "--the-end"]
        return subprocess.run(arguments, capture_output=True, text=True, timeout=PATIENCE).stderr

    rows = list(manual_rows())
    assert len(rows) > 100
    for names, values, commands, outcome in rows:
        for name in names:
            fits = "is not supported" if outcome == "Refused" else '"--the-end"'
            tried = (
                said(command, name, value)
                for command in commands or ["serve", "generate"]
                for value in values[:1]
                or ["{}" if re.search("(generation|speculative)-config|^-sc$", name) else "true"]
            )
            assert (all if commands else any)(fits in text for text in tried), name
