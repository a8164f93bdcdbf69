"""SmolLM2's published weights as a GGUF file, which is what llama.cpp reads."""

import json

import gguf
import numpy as np

OUTSIDE_LAYERS = {"embed_tokens": "token_embd", "norm": "output_norm"}
IN_A_LAYER = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "q_proj": "attn_q",
    "k_proj": "attn_k",
    "v_proj": "attn_v",
    "o_proj": "attn_output",
    "gate_proj": "ffn_gate",
    "up_proj": "ffn_up",
    "down_proj": "ffn_down",
}
EIGHT_BITS = gguf.GGMLQuantizationType.Q8_0


def convert(folder, target):
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "llama")
    _describe_network(writer, config)
    _describe_tokenizer(writer, json.loads((folder / "tokenizer.json").read_bytes()), config)
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, values in _tensors(folder / "model.safetensors"):
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            values = _interleaved(values, head_size)
        if values.ndim == 1:
            writer.add_tensor(_gguf_name(name), values)
        else:
            writer.add_tensor(_gguf_name(name), gguf.quantize(values, EIGHT_BITS), raw_dtype=EIGHT_BITS)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _describe_network(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def _describe_tokenizer(writer, tokenizer, config):
    vocabulary, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _tensors(path):
    """A safetensors file is a length, a JSON index and the data. These hold bfloat16: the top half of a float32."""
    content = np.memmap(path, mode="r")
    data_at = 8 + int.from_bytes(content[:8], "little")
    index = json.loads(bytes(content[8:data_at]))
    index.pop("__metadata__", None)
    for name, entry in index.items():
        assert entry["dtype"] == "BF16", entry
        start, end = (data_at + offset for offset in entry["data_offsets"])
        halves = np.asarray(content[start:end]).view(np.uint16).astype(np.uint32)
        yield name, (halves << 16).view(np.float32).reshape(entry["shape"])


def _interleaved(rows, head_size):
    """For positions, Hugging Face pairs each row of a head with one in its other half. llama.cpp pairs neighbours."""
    return rows.reshape(-1, 2, head_size // 2, rows.shape[1]).transpose(0, 2, 1, 3).reshape(rows.shape)


def _gguf_name(name):
    match name.split("."):
        case ["model", "layers", number, *_, part, "weight"]:
            return f"blk.{number}.{IN_A_LAYER[part]}.weight"
        case ["model", part, "weight"]:
            return f"{OUTSIDE_LAYERS[part]}.weight"
    raise ValueError(f"SmolLM2 has no tensor {name}.")
