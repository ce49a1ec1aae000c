"""FP8 scales in their awkward places, against the same weights written out in float32."""

import json
import math
import random
import struct
from array import array

import pytest
from scripted_worker import tokenizer_json

WIDTH, BLOCK, VOCABULARY = 384, 128, 300
# Two ranks of three heads would meet inside a block.
CONFIG = {"model_type": "gpt_neox", "hidden_size": WIDTH, "intermediate_size": WIDTH}
CONFIG |= {"num_attention_heads": 6, "num_hidden_layers": 1, "vocab_size": VOCABULARY}
CONFIG |= {"max_position_embeddings": 64, "eos_token_id": 2, "tie_word_embeddings": False}
LAYER = "gpt_neox.layers.0."
# E4M3's normal numbers from 1/8 to 15/8: a sign, an exponent with a bias of 7, and three bits.
VALUES = {
    sign << 7 | exponent << 3 | bits: (-1) ** sign * 2.0 ** (exponent - 7) * (1 + bits / 8)
    for sign in (0, 1)
    for exponent in range(4, 8)
    for bits in range(8)
}


def floats(shape, values):
    return "F32", shape, array("f", values).tobytes()


def save(folder, config, shards):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_bytes(tokenizer_json())
    files = {}
    for number, tensors in enumerate(shards):
        header, data = {}, b""
        for name, (dtype, shape, raw) in tensors.items():
            header[name] = {"dtype": dtype, "shape": shape}
            header[name]["data_offsets"] = [len(data), len(data := data + raw)]
            files[name] = f"model-{number}.safetensors"
        text = json.dumps(header).encode()
        (folder / files[name]).write_bytes(struct.pack("<Q", len(text)) + text + data)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return folder


def test_one_scale_for_fused_qkv_and_blocks_from_another_shard_on_two_ranks(serve, tmp_path):
    rng = random.Random(0)

    def noise(*shape):
        return floats(shape, rng.choices([-0.5, -0.25, 0.25, 0.5], k=math.prod(shape)))

    common = {
        f"{name}.weight": noise(VOCABULARY, WIDTH) for name in ["gpt_neox.embed_in", "embed_out"]
    }
    for norm in [
        "gpt_neox.final_layer_norm",
        LAYER + "input_layernorm",
        LAYER + "post_attention_layernorm",
    ]:
        common |= {f"{norm}.weight": noise(WIDTH), f"{norm}.bias": noise(WIDTH)}
    codes, scales, decoded = {}, {}, {}
    for module in [
        "attention.query_key_value",
        "attention.dense",
        "mlp.dense_h_to_4h",
        "mlp.dense_4h_to_h",
    ]:
        name, fused = LAYER + module, module.endswith("value")
        rows = 3 * WIDTH if fused else WIDTH
        grid = [1 / 16] * 27 if fused else [(1 + i) / 64 for i in range(9)]
        raw = bytes(rng.choices(list(VALUES), k=rows * WIDTH))
        common[f"{name}.bias"] = noise(rows)
        codes[f"{name}.weight"] = "F8_E4M3", (rows, WIDTH), raw
        scales[f"{name}.weight_scale_inv"] = floats((), grid[:1]) if fused else floats((3, 3), grid)
        blocks = (i // WIDTH // BLOCK * 3 + i % WIDTH // BLOCK for i in range(len(raw)))
        values = (VALUES[code] * grid[block] for code, block in zip(raw, blocks, strict=True))
        decoded[f"{name}.weight"] = floats((rows, WIDTH), values)

    quantization = {"quant_method": "fp8", "weight_block_size": [BLOCK, BLOCK]}
    plain = save(tmp_path / "plain", CONFIG, [common | decoded])
    fp8 = save(
        tmp_path / "fp8", CONFIG | {"quantization_config": quantization}, [common | codes, scales]
    )

    def scores(folder, ranks):
        server = serve(folder, "--tensor-parallel-size", ranks, "--threads", ranks)
        reply = server.complete(prompt=list(range(5, 25)), echo=True, logprobs=0, max_tokens=0)
        return reply["choices"][0]["logprobs"]["token_logprobs"][1:]

    # A wrong scale moves a score by tenths, and float32's rounding by millionths.
    expected = pytest.approx(scores(plain, 1), abs=1e-3)
    assert scores(fp8, 1) == expected
    assert scores(fp8, 2) == expected
