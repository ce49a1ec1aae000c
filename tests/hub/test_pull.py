"""`sluice pull` against a mock hub."""

import contextlib
import fcntl
import itertools
import os
import pty
import resource
import select
import shutil
import ssl
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from mock_hub import REPO, Fault, MockHub, etag_of
from pull_harness import INDEX, MODEL, TEXT_FILES, WEIGHTS, Puller, contents, sharded, wait_until

NOW = {"Retry-After": "0"}


class TestFolders:
    @pytest.mark.parametrize("spelling", ["my modèl", "./my modèl/", "~/my modèl"])
    def test_a_folder_is_used_in_place(self, user, hub, spelling):
        (user.home / "my modèl").mkdir()
        assert user.pull(spelling) == user.home / "my modèl"
        assert not hub.requests

    def test_a_gguf_is_used_in_place(self, user):
        path = user.home / "my modèl" / "très petit.Q6_K.gguf"
        path.parent.mkdir()
        path.touch()
        for spelling in f"~/my modèl/{path.name}", "~/my modèl/", "my modèl/:Q6_K":
            assert user.pull(spelling) == path

    def test_a_folder_wins_over_a_hub_name(self, user):
        (user.home / REPO).mkdir(parents=True)
        assert user.pull() == user.home / REPO

    @pytest.mark.parametrize(
        "path", ["./gone", "~/gone", "gone/", "a/b/c", "a b", "../gone", "a--b/c", "gone.gguf"]
    )
    def test_a_missing_path_is_not_sent_to_the_hub(self, user, hub, path):
        error = user.fail(path)
        assert path.removeprefix("~") in error and "No such file" in error
        assert not hub.requests

    def test_a_single_file_is_refused(self, user):
        (user.home / WEIGHTS).touch()
        assert "model.safetensors is a single file" in user.fail(WEIGHTS)


class TestCache:
    @pytest.mark.parametrize("is_mirror", [False, True])
    def test_only_needed_files_arrive_in_the_standard_layout(self, user, hub, is_mirror):
        hub.is_mirror = is_mirror
        folder = user.pull()
        assert folder == user.repo / "snapshots" / user.commit
        assert contents(folder) == MODEL
        for name, data in MODEL.items():
            assert os.readlink(folder / name) == f"../../blobs/{etag_of(name, data)}"
        assert contents(user.repo / "refs") == {"main": user.commit.encode()}
        absent = {"special_tokens_map.json": b"", "chat_template.jinja": b""}
        assert contents(user.repo / ".no_exist" / user.commit) == absent
        assert {r.revision for r in hub.requests[1:]} == {user.commit}
        assert {r.headers["Accept-Encoding"] for r in hub.requests} == {"identity"}

    def test_shards_follow_the_index(self, user, hub):
        files = sharded("model-1-of-2.safetensors", "sub folder/model #2.safetensors")
        hub.publish(files | {"consolidated.safetensors": b"the same again"})
        assert contents(user.pull()) == files

    @pytest.mark.parametrize(
        "variable, below",
        [("HF_HUB_CACHE", ""), ("HF_HOME", "hub"), ("XDG_CACHE_HOME", "huggingface/hub")],
    )
    def test_variables_move_the_cache(self, user, variable, below):
        user.env[variable] = "~/else where"
        assert user.pull().parents[2] == user.home / "else where" / below

    def test_a_variable_may_refer_to_others(self, user):
        user.env |= {"HF_HOME": "$HOME/${DISK}s/$UNSET/${DISK/$", "DISK": "café"}
        assert user.pull().parents[3] == user.home / "cafés/$UNSET/${DISK/$"

    def test_the_hubs_own_offline_switch_wins(self, user):
        user.env |= {"HF_HUB_OFFLINE": "0", "TRANSFORMERS_OFFLINE": "1"}
        assert contents(user.pull()) == MODEL

    def test_without_links_a_snapshot_holds_the_files(self, user, hub):
        linked = user.pull()
        user.env["HF_HUB_DISABLE_SYMLINKS"] = "1"
        files = MODEL | {WEIGHTS: b"newer"}
        hub.publish(files)
        folder = user.pull()
        assert contents(folder) == files and contents(linked) == MODEL
        assert not any(path.is_symlink() for path in folder.iterdir())
        assert b"newer" not in contents(user.repo / "blobs").values()

    def test_revisions(self, user, hub):
        files = MODEL | {"chat_template.jinja": b"{{ messages }}"}
        commit = hub.publish(files, ref="refs/pr/1")
        assert contents(user.pull(REPO, "--revision", "refs/pr/1")) == files
        assert contents(user.pull(REPO, "--revision", user.commit)) == MODEL
        assert contents(user.repo / "refs") == {"refs/pr/1": commit.encode()}

    def test_an_update_downloads_only_what_changed(self, user, hub):
        user.pull()
        files = MODEL | {"tokenizer.json": b'{"version": "2.0"}'}
        hub.publish(files)
        hub.requests.clear()
        assert contents(user.pull()) == files
        assert {r.name for r in hub.requests if r.method == "GET"} == {"tokenizer.json"}

    def test_a_failed_update_keeps_the_older_copy(self, user, hub):
        folder = user.pull()
        hub.publish(MODEL | {WEIGHTS: b"newer"})
        hub.faults.append(Fault("GET", WEIGHTS, status=503, headers=NOW))
        assert user.pull() == folder
        assert "using the cached copy" in user.log
        assert (user.repo / "refs/main").read_text() == user.commit

    def test_the_cached_copy_stands_in_for_an_unreachable_hub(self, user, hub):
        folder = user.pull()
        hub.close()
        assert user.pull() == folder
        assert "using the cached copy" in user.log and "trying again" not in user.log

    @pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 10)])
    def test_a_damaged_snapshot_is_mended(self, user, damage):
        user.pull()
        damage(user.blob)
        assert contents(user.pull()) == MODEL

    @pytest.mark.parametrize("variable", ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
    def test_offline(self, user, hub, variable):
        hub.publish(sharded("a.safetensors", "b.safetensors"))
        folder = user.pull()
        hub.requests.clear()
        user.env[variable] = "Yes"
        assert user.pull() == folder
        assert "revision v2" in user.fail(REPO, "--revision", "v2")
        (folder / "b.safetensors").unlink()
        assert f"lacks its b.safetensors and {variable}" in user.fail()
        assert not hub.requests


class TestHuggingfaceHub:
    @staticmethod
    def download(user) -> list[str]:
        pytest.importorskip("huggingface_hub")
        script = "import sys, huggingface_hub as h\n"
        script += "for name in sys.argv[2:]: print(h.hf_hub_download(sys.argv[1], name))\n"
        script += "assert not h.scan_cache_dir().warnings"
        command = [sys.executable, "-c", script, REPO, *MODEL]
        return subprocess.check_output(command, env=user.env, text=True, timeout=60).splitlines()

    def test_it_reads_our_cache(self, user):
        folder = user.pull()
        user.env["HF_HUB_OFFLINE"] = "1"
        assert self.download(user) == [str(folder / name) for name in MODEL]

    def test_we_read_its_cache(self, user, hub):
        paths = self.download(user)
        hub.requests.clear()
        for offline in "1", "0":
            user.env["HF_HUB_OFFLINE"] = offline
            assert str(user.pull() / "config.json") == paths[0]
        assert {r.method for r in hub.requests} == {"HEAD"}


class TestTransfers:
    def test_cut_connections_resume_for_as_long_as_they_make_progress(self, user, hub):
        hub.faults.append(Fault("GET", WEIGHTS, times=7, send_only=1000, headers=NOW))
        assert contents(user.pull()) == MODEL
        ranges = [r.headers.get("Range") for r in hub.downloads(WEIGHTS)]
        assert ranges == [None] + [f"bytes={1000 * cut}-" for cut in range(1, 8)]

    def test_a_killed_pull_is_resumed_by_the_next(self, user, hub):
        hub.faults.append(Fault("GET", WEIGHTS, times=1, send_only=7000, hold=threading.Event()))
        with user.start() as process:
            try:
                wait_until(lambda: user.partial.exists() and user.partial.stat().st_size == 7000)
            finally:
                process.kill()
        assert not user.blob.exists()
        assert contents(user.pull()) == MODEL
        assert hub.downloads(WEIGHTS)[-1].headers["Range"] == "bytes=7000-"

    @pytest.mark.parametrize(
        "left, fault",
        [
            pytest.param(MODEL[WEIGHTS], {}, id="whole"),
            pytest.param(MODEL[WEIGHTS] + b"more", {}, id="too long"),
            pytest.param(b"damaged", {}, id="damaged"),
            pytest.param(MODEL[WEIGHTS][:9], {"ignore_range": True}, id="range ignored"),
            pytest.param(MODEL[WEIGHTS][:9], {"status": 416}, id="range refused"),
            pytest.param(
                MODEL[WEIGHTS][:9], {"headers": {"Content-Range": "bytes 0-"}}, id="wrong range"
            ),
        ],
    )
    def test_whatever_was_left_behind_the_result_is_right(self, user, hub, left, fault):
        user.partial.parent.mkdir(parents=True)
        user.partial.write_bytes(left)
        hub.faults.append(Fault("GET", WEIGHTS, times=1, **fault))
        assert contents(user.pull()) == MODEL
        assert not user.partial.exists()

    @pytest.mark.parametrize(
        "name, extra, text",
        [(WEIGHTS, 0, "hash"), ("tokenizer.json", 0, "hash"), (WEIGHTS, 1, "more than the 300000")],
    )
    def test_wrong_bytes_never_enter_the_cache(self, user, hub, name, extra, text):
        hub.faults.append(Fault("GET", name, body=bytes(len(MODEL[name]) + extra)))
        error = user.fail()
        assert name in error and text in error
        assert not list(user.repo.glob(f"blobs/{etag_of(name, MODEL[name])}*"))
        assert not (user.repo / "refs").exists()

    def test_an_etag_that_is_no_hash_gets_a_warning(self, user, hub):
        hub.faults.append(Fault("HEAD", "tokenizer.json", headers={"ETag": 'W/"5f-1a"'}))
        assert contents(user.pull()) == MODEL
        assert "no hash for tokenizer.json" in user.log

    def test_shards_that_share_such_an_etag_stay_apart(self, user, hub):
        hub.is_mirror = True
        files = sharded("a.safetensors", "b.safetensors")
        hub.publish(files)
        for name in "a.safetensors", "b.safetensors":
            hub.faults.append(Fault("HEAD", name, headers={"ETag": '"6950a2c1-1388"'}))
        assert contents(user.pull()) == files

    @pytest.mark.parametrize("ignore_range", [False, True])
    def test_a_proxy_may_leave_out_the_size(self, user, hub, ignore_range):
        hub.is_mirror = True
        for name in MODEL:
            hub.faults.append(Fault("HEAD", name, headers={"Content-Length": None}))
            hub.faults.append(Fault("GET", name, ignore_range=ignore_range))
        assert contents(user.pull()) == MODEL

    def test_the_storage_host_may_give_the_size(self, user, hub):
        hub.faults.append(Fault("HEAD", WEIGHTS, times=1, headers={"X-Linked-Size": None}))
        assert contents(user.pull()) == MODEL
        assert user.blob.exists()

    @pytest.mark.parametrize(
        "method, variable", [("HEAD", "HF_HUB_ETAG_TIMEOUT"), ("GET", "HF_HUB_DOWNLOAD_TIMEOUT")]
    )
    def test_silence_ends_an_attempt(self, user, hub, method, variable):
        user.env |= {"HF_HUB_ETAG_TIMEOUT": "1500000000", "HF_HUB_DOWNLOAD_TIMEOUT": "1e30"}
        user.env[variable] = "0.5"
        hub.faults.append(Fault(method, WEIGHTS, times=1, hold=threading.Event()))
        assert contents(user.pull()) == MODEL
        assert "sent nothing for 0.5 s" in user.log

    def test_pulls_at_once_wait_for_the_lock_and_download_once(self, user, hub):
        lock_path = user.cache / ".locks" / user.repo.name / f"{user.blob.name}.lock"
        lock_path.parent.mkdir(parents=True)
        with lock_path.open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            processes = [user.start() for _ in range(3)]
            for process in processes:
                assert any(f"is downloading {WEIGHTS}" in line for line in process.stderr)
            assert not hub.downloads(WEIGHTS)
            lock_path.unlink()
        folder = user.repo / "snapshots" / user.commit
        assert [user.finish(process) for process in processes] == [str(folder)] * 3
        assert contents(folder) == MODEL
        assert len(hub.downloads(WEIGHTS)) == 1

    def test_a_waiting_pull_takes_over_from_one_that_is_killed(self, user, hub):
        user.env["HF_HUB_DOWNLOAD_TIMEOUT"] = "60"
        hub.faults.append(Fault("GET", WEIGHTS, times=1, send_only=7000, hold=threading.Event()))
        with user.start() as first:
            try:
                wait_until(lambda: user.partial.exists() and user.partial.stat().st_size == 7000)
                second = user.start()
                assert any(f"is downloading {WEIGHTS}" in line for line in second.stderr)
            finally:
                first.kill()
        assert contents(Path(user.finish(second))) == MODEL
        assert [r.headers.get("Range") for r in hub.downloads(WEIGHTS)] == [None, "bytes=7000-"]

    def test_progress_is_lines_in_a_log_and_can_be_turned_off(self, user):
        user.pull()
        assert "downloading model.safetensors (293.0 KiB)" in user.log and "\x1b" not in user.log
        user.blob.unlink()
        user.env["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
        user.pull()
        assert "downloading" not in user.log

    def test_progress_is_a_bar_on_a_terminal(self, user, hub):
        hub.faults.append(Fault("GET", WEIGHTS, times=1, send_only=150_000))
        screen, terminal = pty.openpty()
        user.finish(user.start(stderr=terminal))
        shown = b""
        while select.select([screen], [], [], 0.1)[0]:
            shown += os.read(screen, 4096)
        os.close(screen)
        os.close(terminal)
        assert b"[##########" in shown and b"% of 293.0 KiB" in shown


class TestTokens:
    @pytest.mark.parametrize("source", ["HF_TOKEN", "HF_TOKEN_PATH", "default file"])
    def test_the_token_goes_to_the_hub_alone(self, user, hub, source):
        user.cache.mkdir(parents=True)
        file = user.cache.parent / ("token" if source == "default file" else "key")
        file.write_bytes(b"\xef\xbb\xbfhf_secret\r\n")
        if source != "default file":
            user.env[source] = "hf_secret" if source == "HF_TOKEN" else str(file)
        user.pull()
        seen = {(r.host, r.headers.get("Authorization")) for r in hub.requests}
        assert seen == {("hub", "Bearer hf_secret"), ("storage", None)}
        assert "hf_secret" not in user.log

    def test_a_token_file_may_be_utf16(self, user, hub):
        (user.home / "key").write_text("hf_secret\r\n", encoding="utf-16")
        user.env["HF_TOKEN_PATH"] = "~/key"
        user.pull()
        assert hub.requests[0].headers["Authorization"] == "Bearer hf_secret"

    def test_the_token_stays_behind_when_one_hub_redirects_to_another(self, user, hub):
        user.env["HF_TOKEN"] = "hf_secret"
        hub.is_mirror = True
        with contextlib.closing(MockHub()) as other:
            other.publish(hub.commits[user.commit])
            for name, method in itertools.product(MODEL, ("HEAD", "GET")):
                moved = {"Location": f"{other.url}/{REPO}/resolve/{user.commit}/{name}"}
                hub.faults.append(Fault(method, name, status=308, headers=moved))
            assert contents(user.pull()) == MODEL
        assert {r.headers.get("Authorization") for r in hub.requests} == {"Bearer hf_secret"}
        assert {r.headers.get("Authorization") for r in other.requests} == {None}

    def test_a_token_cannot_add_a_header(self, user, hub):
        user.env["HF_TOKEN"] = "hf_secret\r\nX-Extra: 1"
        assert "HF_TOKEN must hold one access token" in user.fail()
        assert "hf_secret" not in user.log and not hub.requests


class TestErrors:
    @pytest.mark.parametrize(
        "status, headers, attempts, text",
        [
            (401, {"X-Error-Code": "GatedRepo"}, 1, "gated. Accept its terms at"),
            (401, {}, 1, "HTTP 401. If the name is right, set HF_TOKEN"),
            (403, {}, 1, "HTTP 403"),
            (403, {"X-Error-Message": "It is disabled."}, 1, 'HTTP 403 ("It is disabled.")'),
            (429, {"RateLimit": '"resolvers";r=0;t=280'}, 1, "Try again in 281 s"),
            (429, NOW | {"RateLimit": '"resolvers";r=9;t=280'}, 5, "(5 attempts)"),
            (429, NOW, 5, "too many requests (5 attempts)"),
            (429, {"Retry-After": "3600"}, 1, "Try again in 3600 s"),
            (503, NOW, 5, "HTTP 503 (5 attempts)"),
            (302, {"Location": f"/{REPO}/resolve/main/config.json"}, 11, "redirected over 10"),
            (302, {"Location": "file:///no/such/file"}, 1, "other than http or https"),
            (200, {}, 1, "Check HF_ENDPOINT"),
        ],
    )
    def test_refusals_name_their_cause(self, user, hub, status, headers, attempts, text):
        hub.is_mirror = True
        hub.faults.append(Fault("HEAD", "config.json", status=status, headers=headers))
        error = user.fail()
        assert REPO in error and text in error
        assert len(hub.requests) == attempts
        assert not user.cache.exists()

    @pytest.mark.parametrize("status", [401, 403, 404, 429, 500])
    def test_a_storage_host_that_fails_half_way_is_named(self, user, hub, status):
        hub.faults.append(Fault("GET", WEIGHTS, times=1, send_only=1000, headers=NOW))
        hub.faults.append(Fault("GET", WEIGHTS, status=status, headers=NOW))
        error = user.fail()
        assert f"{WEIGHTS}: {hub.storage_url} answered HTTP {status}" in error
        assert "HF_TOKEN" not in error and not (user.repo / "refs").exists()
        hub.faults.clear()
        assert contents(user.pull()) == MODEL
        assert hub.downloads(WEIGHTS)[-1].headers["Range"] == "bytes=1000-"

    def test_a_file_that_only_its_storage_lacks_is_not_taken_for_absent(self, user, hub):
        hub.faults.append(Fault("HEAD", WEIGHTS, times=1, headers={"X-Linked-Size": None}))
        hub.faults.append(Fault("HEAD", WEIGHTS, times=1, status=404))
        assert f"{hub.storage_url} answered HTTP 404" in user.fail()

    def test_passing_faults_are_retried(self, user, hub):
        hub.faults.append(Fault("HEAD", "tokenizer.json", times=2, status=429, headers=NOW))
        hub.faults.append(Fault("GET", WEIGHTS, times=1, status=502))
        assert contents(user.pull()) == MODEL

    def test_an_unreachable_hub(self, user, hub):
        hub.close()
        assert f"the connection to {hub.url} failed" in user.fail()

    @pytest.mark.parametrize("is_mirror", [False, True])
    def test_unknown_names(self, user, hub, is_mirror):
        hub.is_mirror = is_mirror
        assert "has no such model" in user.fail("acme/tinny")
        assert '"v9"' in user.fail(REPO, "--revision", "v9")

    @pytest.mark.parametrize(
        "files, text",
        [
            ({"README.md": b"hi"}, "has no config.json"),
            (TEXT_FILES, "neither model.safetensors nor"),
            (TEXT_FILES | {INDEX: b"{"}, INDEX),
            (TEXT_FILES | {INDEX: b'{"weight_map": []}'}, "weight_map"),
            (TEXT_FILES | {INDEX: b'{"weight_map": {"w": 7}}'}, "names 7"),
            (TEXT_FILES | {INDEX: sharded("a.safetensors")[INDEX]}, "a.safetensors, which the"),
        ],
    )
    def test_repositories_that_cannot_be_served(self, user, hub, files, text):
        hub.publish(files)
        assert text in user.fail()

    @pytest.mark.parametrize("prefix", ["../../../../", "a/../../", "{home}/", "a\0"])
    def test_a_shard_cannot_leave_the_snapshot(self, user, hub, prefix):
        hub.publish(sharded(prefix.format(home=user.home) + "out.safetensors"))
        assert "not a file in the model's folder" in user.fail()
        assert not list(user.home.rglob("out.safetensors"))

    def test_a_shard_must_be_of_its_indexs_format(self, user, hub):
        hub.publish(sharded("run.py"))
        assert "not a safetensors file inside the model" in user.fail()

    @pytest.mark.parametrize("header", ["ETag", "X-Repo-Commit", "X-Linked-Size"])
    def test_a_header_cannot_leave_the_cache(self, user, hub, header):
        hub.faults.append(Fault("HEAD", "config.json", headers={header: "../../../out"}))
        assert "unusable" in user.fail()
        assert not list(user.home.iterdir())

    def test_a_revision_cannot_leave_the_cache(self, user, hub):
        assert "--revision" in user.fail(REPO, "--revision", "../../out")
        assert not hub.requests

    @pytest.mark.parametrize(
        "variable, value",
        [("HF_ENDPOINT", "127.0.0.1:1"), ("HF_HUB_ETAG_TIMEOUT", "soon")],
    )
    def test_bad_variables_are_named(self, user, variable, value):
        user.env[variable] = value
        assert f'{variable} is "{value}"' in user.fail()

    def test_a_cache_that_cannot_be_written(self, user):
        (user.home / ".cache").touch()
        assert f"cannot write {user.repo}" in user.fail()

    def test_a_disk_too_small_shows_before_the_download(self, user, hub):
        hub.faults.append(Fault("HEAD", WEIGHTS, headers={"X-Linked-Size": str(1 << 60)}))
        assert "needs 1048576.0 TiB" in user.fail()
        assert not hub.downloads(WEIGHTS)

    def test_a_disk_that_fills_leaves_a_part_to_resume(self, user, hub):
        def limit_file_size():
            resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))

        # Python ignores SIGXFSZ; a child that inherits that sees its write fail instead.
        assert "Free some space" in user.fail(preexec_fn=limit_file_size, restore_signals=False)
        assert contents(user.pull()) == MODEL
        assert hub.downloads(WEIGHTS)[-1].headers["Range"] == "bytes=9000-"


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_https_trusts_only_the_named_certificates(tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=hub"
    command += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    hub = MockHub(tls)
    try:
        user = Puller(tmp_path, hub)
        assert "Set REQUESTS_CA_BUNDLE" in user.fail()
        for variable in "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE":
            user.env[variable] = str(certificate)
            assert contents(user.pull()) == MODEL
            shutil.rmtree(user.cache)
            del user.env[variable]
    finally:
        hub.close()
