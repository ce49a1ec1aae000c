"""What `cmake --install` and the .deb hold, used away from the checkout."""

import re
import shlex
import shutil
import subprocess

import programs
import pytest
from programs import BIN_DIR, PATIENCE, ROOT, environment, start_serve, user

BUILD = BIN_DIR.parent
VERSION = re.search(r"project\(sluice VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
QUESTION = "What is the capital of France?"


def attempt(*command, **options):
    words = list(map(str, command))
    options |= {"capture_output": True, "text": True, "env": environment()}
    return subprocess.run(words, timeout=5 * PATIENCE, **options)


def output_of(*command, **options):
    done = attempt(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after the installation, to a name with a space."""
    if not (BUILD / "sdk/libsluice_sdk.a").exists():
        pytest.skip("the target `installed` is not built")
    if "SLUICE_SANITIZE:STRING=\n" not in (BUILD / "CMakeCache.txt").read_text():
        pytest.skip("a build under sanitizers is not for installing")
    folder = tmp_path_factory.mktemp("installed")
    output_of("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "my prefix")


def check_serves(prefix, tiny_model, tiny_server, monkeypatch):
    request = {"prompt": QUESTION, "temperature": 0, "max_tokens": 8}
    monkeypatch.setattr(programs, "BIN_DIR", prefix / "bin")
    monkeypatch.chdir("/")
    with start_serve(tiny_model, "--served-model-name", "tiny", "--threads", 1) as server:
        assert server.complete(**request)["choices"] == tiny_server.complete(**request)["choices"]


def test_the_installed_programs_serve(prefix, tiny_model, tiny_server, monkeypatch):
    check_serves(prefix, tiny_model, tiny_server, monkeypatch)
    for program in "sluice", "sluice-router", "sluice-worker":
        assert output_of(prefix / "bin" / program, "--version") == f"sluice {VERSION}\n"


def test_nothing_installed_points_into_the_checkout(prefix):
    for file in (prefix / "lib/cmake/sluice").iterdir():
        assert str(ROOT) not in file.read_text(), file
    for program in (prefix / "bin").iterdir():
        assert str(ROOT) not in output_of("readelf", "--dynamic", program)


def test_only_the_stable_headers_and_the_protos_are_installed(prefix):
    headers = {str(path.relative_to(prefix / "include")) for path in prefix.rglob("*.h")}
    stubs = [f"{name}{part}.pb.h" for name in ("admin", "inference") for part in ("", ".grpc")]
    assert headers == {"sluice/model.h", *(f"sluice/v1/{stub}" for stub in stubs)}
    protos = prefix / "share/sluice/proto"
    output_of("protoc", "-I", protos, "-o", "/dev/null", *protos.glob("sluice/v1/*.proto"))


def test_every_link_in_the_installed_manual_leads_to_a_file(prefix):
    pages = list((prefix / "share/doc/sluice").rglob("*.md"))
    assert len(pages) > 20
    for page in pages:
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), (page.name, link)


def test_find_package_builds_the_examples(prefix, tiny_model, tiny_server, tmp_path):
    source = prefix / "share/doc/sluice/examples/cpp"
    output_of("cmake", "-GNinja", "-S", source, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", tmp_path, "--parallel", 2)
    served = tiny_server.complete(prompt=QUESTION, temperature=0, max_tokens=32)["choices"][0]
    assert output_of(tmp_path / "embed_engine", tiny_model, QUESTION) == served["text"] + "\n"
    body = {"messages": user(QUESTION), "max_tokens": 128, "temperature": 0}
    reply = tiny_server.request("POST", programs.CHAT, body).json["choices"][0]["message"]
    streamed = output_of(tmp_path / "grpc_chat", tiny_server.grpc_address, QUESTION)
    assert streamed.splitlines()[:-1] == (reply["content"] + "\n").splitlines()


def test_find_package_names_an_unknown_component(prefix, tmp_path):
    lines = ["cmake_minimum_required(VERSION 3.25)", "project(user NONE)"]
    lines.append("find_package(sluice REQUIRED COMPONENTS server)")
    (tmp_path / "CMakeLists.txt").write_text("\n".join(lines))
    failed = attempt("cmake", "-GNinja", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    assert failed.returncode != 0 and 'no component "server"' in failed.stderr


def test_the_deb_declares_its_libraries_and_serves(
    prefix, tiny_model, tiny_server, tmp_path, monkeypatch
):
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("dpkg-dev is not installed")
    output_of("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    [deb] = tmp_path.glob(f"sluice_{VERSION}_*.deb")
    depends = output_of("dpkg-deb", "--field", deb, "Depends")
    declared = {entry.split()[0] for entry in depends.split(",")}
    needed = output_of(ROOT / "scripts/runtime_packages.sh", *(prefix / "bin").iterdir()).split()
    assert "libc6" in needed and "ca-certificates" in declared
    for package in needed:
        other_names = output_of("dpkg-query", "--show", "--showformat=${Provides} ", package)
        assert declared & {package, *re.split("[, ]+", other_names)}, package
    assert not re.search("cublas|cuda|nvidia", depends)
    output_of("dpkg-deb", "--extract", deb, tmp_path / "root")
    check_serves(tmp_path / "root/usr", tiny_model, tiny_server, monkeypatch)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["sluice", "p"], ["plan", "pull", "perplexity"]),
        (["sluice", "--v"], ["--version"]),
        (["sluice", "serve", "--tensor"], ["--tensor-parallel-size"]),
        (["sluice", "serve", "--he"], ["--help"]),
        (["sluice", "serve", "--device", "c"], ["cpu", "cuda"]),
        (["sluice", "serve", "--device", "=", "cp"], ["cpu"]),
        (["sluice", "serve", "--log-format", "="], ["text", "json"]),
        (["sluice", "serve", "--port", ""], []),
        (["sluice", "nonsense", "--"], []),
        (["sluice-router", "--grpc-po"], ["--grpc-port"]),
        (["sluice-worker", "--gpu-i"], ["--gpu-index"]),
    ],
)
def test_completion(prefix, words, expected):
    script = f"""
        PATH={shlex.quote(str(prefix / "bin"))}:$PATH
        source "$0"
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _sluice "$1" "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
        echo "${{COMPREPLY[@]}}"
    """
    file = prefix / "share/bash-completion/completions" / words[0]
    assert output_of("bash", "-c", script, file, *words).split() == expected


def test_the_systemd_unit_is_sound(prefix, tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is not installed")
    unit = (prefix / "lib/systemd/system/sluice.service").read_text()
    # It looks for the program in the system's folders only.
    copy = tmp_path / "sluice.service"
    copy.write_text(unit.replace("ExecStart=sluice", f'ExecStart="{prefix}/bin/sluice"'))
    checked = attempt("systemd-analyze", "verify", copy)
    assert checked.returncode == 0 and "sluice.service" not in checked.stderr, checked.stderr
