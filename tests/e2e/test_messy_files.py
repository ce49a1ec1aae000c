"""Files and paths as people save and type them give what the clean ones give."""

import json
import shutil
import subprocess

import pytest
from programs import BIN_DIR, PATIENCE, environment, refusal, run
from scripted_worker import says

SAVERS = {
    "bom-crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "no-final-newline": lambda text: text.removesuffix("\n").encode(),
}
FOLDER = "Mes modèles (2)"

# A flag of `generate`, its file's name and text, and what of it must reach the worker.
CLIENT_FILES = [
    ("--config", "a.yaml", "# Ours\n\nprompt: |\n  é\n  b\nmax_tokens: 7\n", "max_tokens: 7"),
    ("--file", "a.txt", "é\n\nb\n", "prompt_ids: 195"),
    ("--file", "a.json", '[\n  "é"\n]\n', "prompt_ids: 195"),
    ("--file", "a.jsonl", '"é"\n\n{"prompt": "b"}\n', "prompt_ids: 195"),
    ("--system-prompt-file", "a.txt", "é\nb\n", "prompt_ids: 195"),
    ("--json-schema-file", "a.json", '{\n  "enum": ["é", "north"]\n}\n', "north"),
    ("--grammar-file", "a.gbnf", '# é\nroot ::= word\n\nword ::= "north"\n', "north"),
]


@pytest.fixture
def home(tmp_path):
    (tmp_path / FOLDER).mkdir()
    return {"HOME": str(tmp_path)}


@pytest.mark.parametrize(("flag", "name", "text", "sign"), CLIENT_FILES)
def test_a_clients_file(router, worker, tmp_path, home, flag, name, text, sign):
    worker.script = says("north")
    line = ["generate", "--url", router.url, f"{flag}=~/{FOLDER}/{name}", "--seed", 1]
    line += ["--max-concurrency", 1] + ([] if flag in ("--config", "--file") else ["-p", "a"])

    def requests(contents):
        (tmp_path / FOLDER / name).write_bytes(contents)
        worker.requests.clear()
        result = run("sluice", *line, env=home)
        assert result.returncode == 0, result.stderr
        return [(list(r.prompt_ids), r.max_tokens, r.grammar) for r in worker.requests]

    clean = requests(text.encode())
    assert sign in str(worker.requests[0])
    for saver, save in SAVERS.items():
        assert requests(save(text)) == clean, saver
    (tmp_path / FOLDER / name).write_bytes(text.encode("utf-16-le"))
    assert "UTF-16 without a byte order mark" in refusal(*line, env=home)


def test_a_chat_template(route, worker, tmp_path, home):
    text = "{% for m in messages %}\né:\n{{ m.content }}\n{% endfor %}\nend\n"
    (tmp_path / "a.yaml").write_text(f"chat-template: ~/{FOLDER}/a.jinja\n")
    for saver, save in SAVERS.items():
        (tmp_path / FOLDER / "a.jinja").write_bytes(save(text))
        router = route([worker], "--config", "~/a.yaml", env=home)
        tokens = router.ok("/tokenize", messages=[{"role": "user", "content": "hi"}])["tokens"]
        assert bytes(tokens).decode() == "é:\nhi\nend", saver


def test_a_perplexity_text_and_a_models_folder(tiny_model, tmp_path, home):
    text = "A lock on a canal\nlifts a boat, déjà vu.\n\n" * 9
    (tmp_path / "a.txt").write_text(text)
    flags = ["--max-model-len=32", "--chunks=2", "--threads=1", "--json"]
    clean = json.loads(run("sluice", "perplexity", tiny_model, tmp_path / "a.txt", *flags).stdout)
    shutil.copytree(tiny_model, tmp_path / FOLDER / "m")
    for saver, save in SAVERS.items():
        (tmp_path / FOLDER / "a.txt").write_bytes(save(text))
        paths = [f"--model=~/{FOLDER}/m/", f"--file=~/{FOLDER}/a.txt"]
        assert json.loads(run("sluice", "perplexity", *paths, *flags, env=home).stdout) == clean, (
            saver
        )


def test_a_chats_script(router, worker):
    def chat(script):
        command = [BIN_DIR / "sluice", "chat", "--url", router.url]
        return subprocess.run(
            command, input=script, capture_output=True, env=environment(), timeout=PATIENCE
        )

    worker.script = says("ok")
    text = "/system é\nhi\n"
    for script in (text.encode(), SAVERS["bom-crlf"](text)):
        assert chat(script).stdout == b"ok\n"
    assert worker.requests[0].prompt_ids == worker.requests[1].prompt_ids
    assert b"UTF-8" in chat(text.encode("utf-16")).stderr
    assert b"UTF-16" in chat("hi\n".encode("utf-16-le")).stderr
    assert len(worker.requests) == 2
