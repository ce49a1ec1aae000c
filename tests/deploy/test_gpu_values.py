"""The values files for GPUs: their flags are known, and `sluice plan` finds that they fit."""

import json

import pytest
from chart import CHART, EXAMPLES, container_of, flags_of, render
from deploy_tools import PUBLISHED
from kubelet import Kubelet
from programs import PATIENCE, run

GIB = 1 << 30
# The card that each file names, its model's config, and the flags that its files stand for.
# The download is the published count of parameters times their stored size.
CASES = {
    "llama-3.1-405b-fp8": ("h100-sxm", "edited/Llama-3.1-405B-Instruct-FP8", [], 487e9),
    "llama-2-70b": ("a100-80gb", "Llama-2-70b-hf", [], 69e9 * 2),
    "llama-2-70b-q6k": ("a100-80gb", "Llama-2-70b-hf", ["--quantization=Q6_K"], 69e9 * 6.5625 / 8),
    "gpt-neox-20b-int8": ("rtx-4090", "gpt-neox-20b", [], 20.6e9 * 2),
}
OF_A_SERVER = {"--model", "--host", "--port", "--grpc-port", "--drain-timeout"}


def test_every_file_for_gpus_has_a_case():
    assert {file.stem for file in EXAMPLES} == {*CASES, "cpu-demo"}


@pytest.mark.parametrize("name", CASES)
def test_the_model_fits_the_gpus_and_the_claim(name):
    card, config, stored, download = CASES[name]
    folder = PUBLISHED / "configs" / config
    if not folder.exists():
        pytest.skip(f"{folder} is absent")
    release = render(CHART / f"values/{name}.yaml")
    pod = release.pod("-worker")
    flags = [f"{flag}={value}" for flag, value in flags_of(pod).items() if flag not in OF_A_SERVER]
    result = run("sluice", "plan", folder, "--json", f"--gpu={card}", *flags, *stored)
    assert result.returncode == 0, result.stderr
    plan = json.loads(result.stdout)
    assert plan["fits"], plan["reason"]
    assert plan["max_model_len"] == int(flags_of(pod)["--max-model-len"])

    gpus = container_of(pod)["resources"]["limits"]["nvidia.com/gpu"]
    assert gpus == int(flags_of(pod)["--tensor-parallel-size"])
    size = release.one("PersistentVolumeClaim")["spec"]["resources"]["requests"]["storage"]
    assert int(size.removesuffix("Gi")) * GIB > 1.1 * download


@pytest.mark.parametrize("name", CASES)
def test_the_worker_takes_its_flags_and_lacks_only_a_gpu(engine, name):
    release = render(CHART / f"values/{name}.yaml", hub={"offline": True})
    kubelet = Kubelet(engine, release, {"hub-token": {"token": b"token"}})
    [worker] = kubelet.deploy("-worker")
    assert worker.container.process.wait(PATIENCE) == 1
    assert "--device cuda" in worker.container.log
