"""Runs each program in examples/ as its first lines say."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from programs import BIN_DIR, PATIENCE, ROOT, environment, run, start_serve, user

EXAMPLES = ROOT / "examples"
QUESTION = "What is the capital of France?"
KEY = {"SLUICE_API_KEY": "s3cret"}
DEBIAN_GOPATH = Path("/usr/share/gocode")


def attempt(*command, env=None, cwd=None, timeout=PATIENCE):
    settings = environment({"no_proxy": "127.0.0.1"} | (env or {}))
    return subprocess.run(
        list(map(str, command)), capture_output=True, env=settings, cwd=cwd, timeout=timeout
    )


def output_of(*command, **options):
    done = attempt(*command, **options)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


@pytest.fixture(scope="module")
def keyed_server(tiny_model):
    with start_serve(tiny_model, "--threads", 1, env=KEY) as server:
        yield server


def check_grpc_client(command, server, address_flag="--address="):
    body = {"messages": user(QUESTION), "max_tokens": 128, "temperature": 0}
    headers = {"Authorization": "Bearer s3cret"}
    reply = server.request("POST", "/v1/chat/completions", body, headers).json
    text, count = reply["choices"][0]["message"]["content"], reply["usage"]["completion_tokens"]
    command = [*command, address_flag + server.grpc_address, QUESTION]
    assert text and output_of(*command, env=KEY) == f"{text}\n({count} tokens)\n"
    refused = attempt(*command)
    assert refused.returncode == 1 and b"unauthenticated" in refused.stderr.lower()


def test_python_grpc_client(keyed_server, tmp_path):
    script = shutil.copy(EXAMPLES / "python/grpc_chat.py", tmp_path)
    outputs = [f"--python_out={tmp_path}", f"--grpc_python_out={tmp_path}"]
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I", "proto", *outputs]
    output_of(*protoc, "sluice/v1/inference.proto", cwd=ROOT)
    check_grpc_client([sys.executable, script], keyed_server)


def test_cpp_grpc_client(keyed_server):
    if not (BIN_DIR / "grpc_chat").exists():
        pytest.skip("the target grpc_chat is not built")
    check_grpc_client([BIN_DIR / "grpc_chat"], keyed_server, address_flag="")


def test_go_grpc_client(keyed_server, tmp_path):
    """Builds against Debian's packages of the modules, so that nothing is downloaded."""
    for program in ["go", "protoc", "protoc-gen-go", "protoc-gen-go-grpc"]:
        if shutil.which(program) is None:
            pytest.skip(f"{program} is not on PATH")
    for name in ["grpc", "protobuf"]:
        if not (DEBIAN_GOPATH / "src/google.golang.org" / name).is_dir():
            pytest.skip(f"Debian's golang-google-{name}-dev is not installed")
    module = (EXAMPLES / "go/go.mod").read_text().split()[1]
    folder = shutil.copytree(EXAMPLES / "go", tmp_path / "src" / module)
    shutil.copytree(ROOT / "proto/sluice", folder.parents[1] / "proto/sluice")
    env = {"GO111MODULE": "off", "GOPATH": f"{tmp_path}{os.pathsep}{DEBIAN_GOPATH}"}
    env |= {"CGO_ENABLED": "0", "GOCACHE": str(ROOT / "build/tools-env/go-cache")}
    output_of("go", "generate", "main.go", env=env, cwd=folder)
    output_of("go", "build", "-o", "chat", env=env, cwd=folder, timeout=10 * PATIENCE)
    check_grpc_client([folder / "chat"], keyed_server)


@pytest.mark.parametrize(
    ("example", "expected"),
    [
        ("chat", r".*Paris.*\n"),
        ("structured", r"Capital\(city='Paris', continent='\w+'\)\n"),
        ("tool", r"Calling GetWeather\(city='Paris'\)\n.+\n"),
    ],
)
def test_openai_client(tool_server, example, expected):
    command = [sys.executable, EXAMPLES / "python/openai_client.py", example]
    printed = output_of(*command, f"--base-url={tool_server.url}/v1")
    assert re.fullmatch(expected, printed, re.DOTALL)


def test_embedded_engine(tiny_server, tiny_model):
    if not (BIN_DIR / "embed_engine").exists():
        pytest.skip("the target embed_engine is not built")
    served = tiny_server.complete(prompt=QUESTION, temperature=0, max_tokens=32)["choices"][0]
    assert served["text"]
    assert output_of(BIN_DIR / "embed_engine", tiny_model, QUESTION) == served["text"] + "\n"
    failed = run("embed_engine", "/no/such/model", QUESTION)
    assert failed.returncode == 1 and "/no/such/model" in failed.stderr
