# /// script
# requires-python = ">=3.12"
# dependencies = ["gguf==0.19.0", "huggingface-hub", "ml-dtypes", "safetensors"]
# ///
"""Put llama.cpp's server and a small real model into FOLDER, for the conformance tests.

Usage: uv run scripts/local_model_setup.py FOLDER

The model is SmolLM2-135M-Instruct, by Hugging Face, under Apache 2.0. Its publisher's safetensors are
converted here, without PyTorch, to 8-bit GGUF. Each step is skipped when its result is already there.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (it teaches NumPy bfloat16)
import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EIGHT_BITS = gguf.GGMLQuantizationType.Q8_0


def server(folder: Path) -> None:
    if (link := folder / "llama-server").exists():
        return
    if not (program := shutil.which("llama-server")):
        if not shutil.which("micromamba"):
            sys.exit("Install llama.cpp, so that llama-server is on PATH.")
        prefix = folder / "llama-cpp"
        subprocess.run(
            ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "llama.cpp=*=cpu*"], check=True
        )
        program = str(prefix / "bin" / "llama-server")
    link.unlink(missing_ok=True)
    link.symlink_to(program)


def describe(writer: gguf.GGUFWriter, source: Path, config: dict) -> None:
    shape = {
        writer.add_block_count: "num_hidden_layers",
        writer.add_context_length: "max_position_embeddings",
        writer.add_embedding_length: "hidden_size",
        writer.add_feed_forward_length: "intermediate_size",
        writer.add_head_count: "num_attention_heads",
        writer.add_head_count_kv: "num_key_value_heads",
        writer.add_layer_norm_rms_eps: "rms_norm_eps",
        writer.add_rope_freq_base: "rope_theta",
    }
    for add, key in shape.items():
        add(config[key])
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    by_id = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    kinds = dict.fromkeys(range(len(by_id)), gguf.TokenType.NORMAL)
    kinds |= {token["id"]: gguf.TokenType.CONTROL for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([by_id[number] for number in kinds])
    writer.add_token_types(list(kinds.values()))
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)


def interleaved(weights: np.ndarray, head_size: int) -> np.ndarray:
    """Transformers rotates row i of a head with row i + half, and llama.cpp rotates neighbours."""
    rows = np.arange(len(weights))
    within = rows % head_size
    return weights[rows - within + within // 2 + within % 2 * (head_size // 2)]


def model(folder: Path) -> None:
    if (target := folder / "model.gguf").exists():
        return
    source = Path(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]))
    config, draft = json.loads((source / "config.json").read_bytes()), folder / "model.draft"
    writer = gguf.GGUFWriter(draft, "llama")
    describe(writer, source, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for theirs, stored in load_file(source / "model.safetensors").items():
        name, weights = names.get_name(theirs, try_suffixes=[".weight"]), stored.astype(np.float32)
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            weights = interleaved(weights, config["hidden_size"] // config["num_attention_heads"])
        if weights.ndim == 1:
            writer.add_tensor(name, weights)
        else:
            writer.add_tensor(name, gguf.quantize(weights, EIGHT_BITS), raw_dtype=EIGHT_BITS)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    draft.replace(target)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    (into := Path(sys.argv[1]).absolute()).mkdir(parents=True, exist_ok=True)
    server(into)
    model(into)
