"""`sluice pull` for GGUF, PyTorch and SentencePiece files, against a mock hub."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from mock_hub import LISTING, REPO, Fault
from pull_harness import MODEL, TEXT_FILES, WEIGHTS, contents

NOW = {"Retry-After": "0"}
PLACEHOLDER = {"config.json": b'{"model_type": "llama"}'}
Q4 = ["tiny.Q4_K_M.gguf"]
Q6 = ["tiny.Q6_K.gguf-split-a", "tiny.Q6_K.gguf-split-b", "tiny.Q6_K.gguf-split-c"]
Q8 = ["Q8_0/tiny-Q8_0-00001-of-00002.gguf", "Q8_0/tiny-Q8_0-00002-of-00002.gguf"]


def named(*names: str) -> dict[str, bytes]:
    return {name: f"the bytes of {name}".encode() for name in names}


GGUFS = named("README.md", "mmproj-Q8_0.gguf", *Q4, *Q6, *Q8)


class TestGgufOnTheHub:
    @pytest.mark.parametrize("is_mirror", [False, True])
    @pytest.mark.parametrize("tag, parts", [("q4_k_m", Q4), ("Q6_K", Q6), ("Q8_0", Q8)])
    def test_a_tag_brings_all_its_parts_and_no_more(self, user, hub, is_mirror, tag, parts):
        hub.is_mirror = is_mirror
        snapshot = user.repo / "snapshots" / hub.publish(MODEL | GGUFS)
        assert user.pull(f"{REPO}:{tag}") == snapshot / parts[0]
        assert contents(snapshot) == named(*parts)
        assert {r.revision for r in hub.requests[1:]} == {snapshot.name}

    @pytest.mark.parametrize("tag", [":Q4_K", ""])
    @pytest.mark.parametrize("config", [{}, PLACEHOLDER])
    def test_the_choices_are_listed(self, user, hub, tag, config):
        hub.publish(GGUFS | config)
        error = user.fail(REPO + tag)
        assert all(parts[0] in error for parts in (Q4, Q6, Q8)) and "mmproj" not in error
        assert not [r for r in hub.requests if "gguf" in r.name]

    @pytest.mark.parametrize("is_mirror", [False, True])
    @pytest.mark.parametrize("others", [{}, PLACEHOLDER, TEXT_FILES])
    def test_an_only_model_needs_no_tag(self, user, hub, is_mirror, others):
        hub.is_mirror = is_mirror
        hub.publish(named(*Q6, "mmproj-F16.gguf") | others)
        path = user.pull()
        assert path.name == Q6[0]
        assert contents(path.parent).keys() - {"config.json"} == set(Q6)
        user.env["HF_HUB_OFFLINE"] = "1"
        assert user.pull() == path

    def test_safetensors_win_without_a_tag_even_beside_a_cached_gguf(self, user, hub):
        hub.publish(MODEL | named(*Q4))
        path = user.pull(f"{REPO}:Q4_K_M")
        user.env["HF_HUB_OFFLINE"] = "1"
        assert "lacks its config.json" in user.fail()
        del user.env["HF_HUB_OFFLINE"]
        assert user.pull() == path.parent
        assert contents(path.parent) == MODEL | named(*Q4)

    def test_a_tag_needs_a_gguf(self, user):
        assert 'no GGUF model for ":Q6_K"' in user.fail(f"{REPO}:Q6_K")

    def test_a_missing_part_shows_before_the_download(self, user, hub):
        hub.publish(named(Q8[0]))
        assert f"{Q8[1]}, which the repository lacks" in user.fail(f"{REPO}:Q8_0")
        assert not hub.downloads(Q8[0])

    def test_offline_knows_which_parts_have_yet_to_come(self, user, hub):
        hub.publish(GGUFS)
        path = user.pull(f"{REPO}:Q4_K_M")
        hub.faults.append(Fault("GET", Q6[2], status=403))
        user.fail(f"{REPO}:Q6_K")
        hub.requests.clear()
        user.env["HF_HUB_OFFLINE"] = "1"
        assert user.pull(f"{REPO}:q4_k_m") == path
        assert f"lacks its {Q6[2]}" in user.fail(f"{REPO}:Q6_K")
        assert "3 GGUF models" in user.fail()
        assert not hub.requests

    def test_another_tools_copy_serves_offline_and_without_the_hub(self, user, hub):
        hub.publish(GGUFS)
        path = user.pull(f"{REPO}:Q8_0")
        shutil.rmtree(user.repo / ".files")
        hub.close()
        for offline in "1", "0":
            user.env["HF_HUB_OFFLINE"] = offline
            assert user.pull(f"{REPO}:Q8_0") == path

    def test_huggingface_hub_reads_our_copy(self, user, hub):
        pytest.importorskip("huggingface_hub")
        hub.publish(GGUFS)
        path = user.pull(f"{REPO}:Q8_0")
        script = "import sys, huggingface_hub as h\nassert not h.scan_cache_dir().warnings\n"
        script += "print(h.hf_hub_download(*sys.argv[1:], local_files_only=True))"
        command = [sys.executable, "-c", script, REPO, Q8[0]]
        assert subprocess.check_output(command, env=user.env, text=True, timeout=60) == f"{path}\n"

    def test_a_revision_with_a_slash(self, user, hub):
        commit = hub.publish(GGUFS, ref="refs/pr/1")
        assert user.pull(f"{REPO}:Q4_K_M", "--revision", "refs/pr/1").parent.name == commit

    def test_a_listing_is_retried_from_its_start(self, user, hub):
        hub.publish(GGUFS)
        hub.faults.append(Fault("GET", LISTING, times=1, status=503, headers=NOW))
        hub.faults.append(Fault("GET", LISTING, times=1, send_only=20, headers=NOW))
        assert user.pull(f"{REPO}:Q4_K_M").name == Q4[0]

    @pytest.mark.parametrize("body", [b"<html>", b'{"sha": "../x", "siblings": []}'])
    def test_an_unusable_listing(self, user, hub, body):
        hub.faults.append(Fault("GET", LISTING, body=body))
        assert "unusable list of files" in user.fail(f"{REPO}:Q6_K")

    def test_a_listing_may_have_32_mib(self, user, hub):
        listing = {"sha": hub.publish(GGUFS), "siblings": [{"rfilename": Q4[0]}]}
        for size in (32 << 20) + 1, 32 << 20:
            body = json.dumps(listing).encode().ljust(size)
            hub.faults.append(Fault("GET", LISTING, times=1, body=body))
        assert "over the limit of 32.0 MiB" in user.fail(f"{REPO}:Q4_K_M")
        assert user.pull(f"{REPO}:Q4_K_M").name == Q4[0]

    def test_a_listed_name_cannot_leave_the_snapshot(self, user, hub):
        hub.publish(named("../../out.Q6_K.gguf"))
        assert "no GGUF model" in user.fail(f"{REPO}:Q6_K")

    def test_an_unknown_name(self, user):
        assert "has no such model" in user.fail("acme/tinny:Q6_K")


class TestGgufOnDisk:
    @staticmethod
    def fill(folder, files):
        for name, data in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        return folder

    def test_a_link_keeps_the_name_that_leads_to_the_other_parts(self, user):
        self.fill(user.home, {"blob": b"GGUF"})
        os.symlink("blob", user.home / Q6[0])
        assert user.pull(Q6[0]) == user.home / Q6[0]
        assert user.pull("./blob") == user.home / "blob"

    @pytest.mark.parametrize("parts", [Q4, Q6, Q8])
    def test_a_folder_stands_for_its_only_model(self, user, parts):
        folder = self.fill(user.home / "a:b", named(*parts, "mmproj.gguf") | PLACEHOLDER)
        assert user.pull("a:b") == folder / parts[0]

    def test_a_tag_picks_from_a_folder(self, user, hub):
        folder = self.fill(user.home / "all", GGUFS)
        assert Q6[0] in user.fail("all")
        assert user.pull("all:q6_k") == folder / Q6[0]
        self.fill(folder, MODEL)
        assert user.pull("all") == folder
        assert not hub.requests

    @pytest.mark.parametrize("name", ["gone.gguf-split-a", "acme/gone.gguf"])
    def test_a_missing_file_is_not_sent_to_the_hub(self, user, hub, name):
        assert "No such file" in user.fail(name)
        assert not hub.requests


class TestOtherLayouts:
    def test_pytorch_weights_come_where_there_are_no_safetensors(self, user, hub):
        files = TEXT_FILES | named("pytorch_model.bin")
        hub.publish(files | named("training_args.bin", "tf_model.h5", *Q4))
        assert contents(user.pull()) == files

    def test_pytorch_shards_follow_their_index(self, user, hub):
        index = json.dumps({"weight_map": {"x": "a.bin", "y": "b.bin"}}).encode()
        files = TEXT_FILES | named("a.bin", "b.bin") | {"pytorch_model.bin.index.json": index}
        hub.publish(files | named("c.bin"))
        folder = user.pull()
        assert contents(folder) == files
        user.env["HF_HUB_OFFLINE"] = "1"
        assert user.pull() == folder
        (folder / "b.bin").unlink()
        assert "lacks its b.bin" in user.fail()

    def test_sentencepiece_comes_only_where_there_is_no_tokenizer_json(self, user, hub):
        sentencepiece = named("tokenizer.model", "added_tokens.json")
        hub.publish(MODEL | sentencepiece)
        assert contents(user.pull()) == MODEL
        files = {name: MODEL[name] for name in ("config.json", WEIGHTS)} | sentencepiece
        hub.publish(files)
        folder = user.pull()
        assert contents(folder) == files
        user.env["HF_HUB_OFFLINE"] = "1"
        assert user.pull() == folder

    def test_modelopts_settings_come_too(self, user, hub):
        files = MODEL | named("hf_quant_config.json")
        hub.publish(files)
        assert contents(user.pull()) == files

    def test_metas_original_files_are_refused_with_what_to_use(self, user, hub):
        files = named("consolidated.00.pth", "params.json", "tokenizer.model")
        hub.publish(files)
        TestGgufOnDisk.fill(user.home / "llama", files)
        for model in REPO, "llama":
            error = user.fail(model)
            assert "consolidated.00.pth" in error and "Llama-2-7b-chat-hf" in error
