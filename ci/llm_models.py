"""Makes language models for tests: a real one, small random ones, and GGUF files of them.

Run with a folder, it fills the folder with all but the large ones. llama.cpp's programs must be
on PATH or in target/tools/llama/bin.
"""

import json
import math
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import tokenizers
from numpy.typing import NDArray
from tokenizers import decoders, normalizers, pre_tokenizers, processors

Array = NDArray[Any]
Json = dict[str, Any]

ROOT = Path(__file__).resolve().parent.parent
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
# "llama" has a SentencePiece tokenizer, and "llama3" has Llama 3's tokenizer and RoPE scaling.
ARCHITECTURES = ("llama", "llama3", "qwen2", "qwen3")
KINDS = ("Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K")

BOS, TURN, EOS = "<s>", "<|im_start|>", "<|im_end|>"
CHAT_ML = (
    "{{ bos_token or '' }}{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content | trim }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PATTERNS = {
    "llama-bpe": WORDS.replace("DIGITS", r"\p{N}{1,3}"),
    "qwen2": WORDS.replace("DIGITS", r"\p{N}"),
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}


def download() -> Path:
    """SmolLM2's folder in the Hugging Face cache."""
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(SMOLLM2, allow_patterns=["*.json", "model.safetensors"]))


def write_tokenizer(architecture: str, folder: Path) -> Json:
    """Trains a tokenizer of 768 tokens. Gives the settings that a model needs to suit it."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=architecture == "llama3"))
    special, alphabet, fallback = ["<|endoftext|>", BOS, EOS, TURN], [], []
    if architecture == "llama":
        fallback = [f"<0x{byte:02X}>" for byte in range(256)]
        spaces = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(spaces)
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        tokenizer.decoder = decoders.Sequence(steps)
    else:
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        pattern = tokenizers.Regex(PATTERNS["llama-bpe" if architecture == "llama3" else "qwen2"])
        letters = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        words = pre_tokenizers.Split(pattern, "isolated")
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, letters])
        tokenizer.decoder = decoders.ByteLevel()
    if architecture.startswith("qwen"):
        tokenizer.normalizer = normalizers.NFC()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=768,
        special_tokens=special + fallback,
        initial_alphabet=alphabet,
        show_progress=False,
    )
    lines = (ROOT / "LICENSE-APACHE").read_text().splitlines()
    tokenizer.train_from_iterator(lines + ["It's 12345 or 2024, café 日本語"] * 20, trainer)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": EOS}
    if architecture.startswith("llama"):
        settings["bos_token"] = BOS
        tokenizer.post_processor = processors.TemplateProcessing(
            single=f"{BOS} $A", special_tokens=[(BOS, special.index(BOS))]
        )
    # Bytes went in as special tokens only so as to get ids.
    saved = json.loads(tokenizer.to_str())
    saved["added_tokens"] = saved["added_tokens"][: len(special)]
    saved["model"]["byte_fallback"] = bool(fallback)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(saved))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "chat_template.jinja").write_text(CHAT_ML)
    ids = {"bos_token_id": special.index(BOS), "eos_token_id": special.index(EOS)}
    return {"vocab_size": tokenizer.get_vocab_size(), **ids}


def small(architecture: str, folder: Path) -> Path:
    """Writes a seeded random model in BF16. Its widths are multiples of 256, for the K-quants."""
    import torch
    import transformers

    differences: dict[str, Json] = {
        "llama": {},
        # A short original context makes the scaling matter in a short test.
        "llama3": {"rope_parameters": LLAMA3_ROPE | {"original_max_position_embeddings": 64}},
        "qwen2": {},
        "qwen3": {"head_dim": 128},
    }
    config = transformers.AutoConfig.for_model(
        "llama" if architecture == "llama3" else architecture,
        hidden_size=256,
        intermediate_size=512,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=2048,
        tie_word_embeddings=architecture in ("llama3", "qwen3"),
        **differences[architecture],
        **write_tokenizer(architecture, folder),
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    torch.manual_seed(ARCHITECTURES.index(architecture))
    # The default norms of 1 and biases of 0 would hide a mistake in either.
    for name, weight in model.named_parameters():
        spread = weight.shape[1] ** -0.5 if weight.ndim == 2 else 0.2
        torch.nn.init.normal_(weight, float("norm" in name), spread)
    model.to(torch.bfloat16).save_pretrained(folder)
    return folder


def head_size(config: Json) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def start_gguf(file: Path, config: Json, tokenizer_folder: Path) -> gguf.GGUFWriter:
    """A writer that has everything but the weights."""
    file.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(file, config["model_type"])
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    base, size = rope.get("rope_theta") or config["rope_theta"], head_size(config)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(size)
    writer.add_value_length(size)
    writer.add_rope_dimension_count(size)
    writer.add_rope_freq_base(base)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    if rope.get("rope_type") == "llama3":
        frequencies = base ** -(np.arange(0, size, 2) / size)
        turns = rope["original_max_position_embeddings"] * frequencies / math.tau
        band = [rope["low_freq_factor"], rope["high_freq_factor"]]
        speeds = np.interp(turns, band, [1 / rope["factor"], 1])
        writer.add_tensor("rope_freqs.weight", (1 / speeds).astype("f4"))
    elif rope.get("rope_type", "default") != "default":
        raise ValueError(f"RoPE scaling of the type {rope['rope_type']} is not supported")
    add_tokenizer(writer, config, tokenizer_folder)
    return writer


def add_tokenizer(writer: gguf.GGUFWriter, config: Json, folder: Path) -> None:
    saved = json.loads((folder / "tokenizer.json").read_text())
    model, size = saved["model"], config["vocab_size"]
    tokens, kinds = [f"[PAD{index}]" for index in range(size)], [gguf.TokenType.UNUSED] * size
    for token, index in model["vocab"].items():
        is_byte = model.get("byte_fallback") and token.startswith("<0x")
        tokens[index] = token
        kinds[index] = gguf.TokenType.BYTE if is_byte else gguf.TokenType.NORMAL
    for added in saved["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]], kinds[added["id"]] = added["content"], kind
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    if model.get("byte_fallback"):
        writer.add_tokenizer_model("llama")
        writer.add_token_scores([-float(index) for index in range(size)])
    else:
        first = saved["pre_tokenizer"]["pretokenizers"][0]
        names = {pattern: name for name, pattern in PATTERNS.items()}
        writer.add_tokenizer_model("gpt2")
        is_smollm = first["type"] == "Digits"
        writer.add_tokenizer_pre("smollm" if is_smollm else names[first["pattern"]["Regex"]])
        writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in model["merges"]])
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    if settings.get("bos_token"):
        writer.add_bos_token_id(tokens.index(settings["bos_token"]))
    writer.add_eos_token_id(tokens.index(settings["eos_token"]))
    plain = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    writer.add_add_bos_token(bool(plain.encode("").ids))
    template = settings.get("chat_template") or (folder / "chat_template.jinja").read_text()
    writer.add_chat_template(template)


def gguf_name(writer: gguf.GGUFWriter, config: Json, name: str) -> str:
    family = {value: key for key, value in gguf.MODEL_ARCH_NAMES.items()}[writer.arch]
    names = gguf.get_tensor_name_map(family, config["num_hidden_layers"])
    return str(names.get_name(name, try_suffixes=(".weight", ".bias")))


def finish_gguf(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def to_gguf(folder: Path, file: Path, kind: str = "F16") -> Path:
    """Converts a folder of one safetensors file. The kind is F16, BF16 or F32."""
    from safetensors.torch import load_file

    config = json.loads((folder / "config.json").read_text())
    writer = start_gguf(file, config, folder)
    writer.add_file_type(gguf.LlamaFileType["ALL_F32" if kind == "F32" else f"MOSTLY_{kind}"])
    for name, tensor in load_file(folder / "model.safetensors").items():
        weights = tensor.float().numpy()
        if config["model_type"] == "llama" and ("q_proj" in name or "k_proj" in name):
            # GGML's RoPE pairs neighbours, where transformers pairs a head's halves.
            halves = weights.reshape(-1, 2, head_size(config) // 2, weights.shape[1])
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        stored = gguf.GGMLQuantizationType[kind if weights.ndim == 2 else "F32"]
        data = gguf.quantize(weights, stored)
        writer.add_tensor(gguf_name(writer, config, name), data, raw_dtype=stored)
    finish_gguf(writer)
    return file


def llama_cpp(program: str) -> str:
    """The path of one of llama.cpp's programs."""
    return shutil.which(program) or str(ROOT / "target/tools/llama/bin" / program)


def quantized(file: Path, kind: str) -> Path:
    """Writes NAME.KIND.gguf beside NAME.F16.gguf. One of KINDS is used wherever it fits; a name
    such as Q4_K_M gives llama.cpp's usual mixture."""
    output = file.with_name(f"{file.stem.removesuffix('.F16')}.{kind}.gguf")
    pure = ["--pure"] if kind in KINDS else []
    command = [llama_cpp("llama-quantize"), *pure, str(file), str(output), kind]
    result = subprocess.run(command, check=False, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise RuntimeError(f"llama-quantize failed:\n{result.stderr}")
    return output


def llama_shapes(config: Json) -> Iterator[tuple[str, tuple[int, ...]]]:
    hidden, width = config["hidden_size"], config["intermediate_size"]
    keyed = config["num_key_value_heads"] * head_size(config)
    yield "model.embed_tokens.weight", (config["vocab_size"], hidden)
    yield "model.norm.weight", (hidden,)
    shapes = {
        "input_layernorm": (hidden,),
        "self_attn.q_proj": (hidden, hidden),
        "self_attn.k_proj": (keyed, hidden),
        "self_attn.v_proj": (keyed, hidden),
        "self_attn.o_proj": (hidden, hidden),
        "post_attention_layernorm": (hidden,),
        "mlp.gate_proj": (width, hidden),
        "mlp.up_proj": (width, hidden),
        "mlp.down_proj": (hidden, width),
    }
    for layer in range(config["num_hidden_layers"]):
        yield from ((f"model.layers.{layer}.{n}.weight", shape) for n, shape in shapes.items())


def random_bytes(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return random.bit_generator.random_raw(math.prod(shape) // 8).view("u1").reshape(shape)


def write_safetensors(file: Path, tensors: dict[str, Array]) -> None:
    """Bytes are E4M3, and 16-bit integers are BF16, since numpy has neither."""
    header, end = {}, 0
    for name, data in tensors.items():
        dtype = {1: "F8_E4M3", 2: "BF16", 4: "F32"}[data.itemsize]
        start, end = end, end + data.nbytes
        header[name] = {"dtype": dtype, "shape": data.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with file.open("wb") as output:
        output.write(len(text).to_bytes(8, "little") + text)
        for data in tensors.values():
            data.tofile(output)


def write_random_fp8(folder: Path, config: Json) -> None:
    random, tensors = np.random.default_rng(0), {}
    for name, shape in llama_shapes(config):
        if len(shape) == 1:
            tensors[name] = np.ones(shape, "f4")
        elif "embed" in name:
            # A random sign and fraction, and a magnitude of 2^-7 to 2^-5.
            tensors[name] = random_bytes(random, (shape[0], 2 * shape[1])).view("u2")
            tensors[name] &= 0x80FF
            tensors[name] |= 0x3C00
        else:
            # Magnitudes of 2^-5 to 240, whose root mean square is near 50.
            tensors[name] = random_bytes(random, shape) % 0x68 + 0x10
            tensors[name] |= random_bytes(random, shape) & 0x80
            scales = random.uniform(0.5, 1.5, (shape[0], 1)) / 50 / math.sqrt(shape[1])
            tensors[f"{name}_scale"] = scales.astype("f4")
    write_safetensors(folder / "model.safetensors", tensors)
    scheme = {"quantization_config": {"quant_method": "fbgemm_fp8"}}
    (folder / "config.json").write_text(json.dumps(config | scheme))


def write_random_q4_0(file: Path, config: Json, tokenizer_folder: Path) -> None:
    random, writer = np.random.default_rng(0), start_gguf(file, config, tokenizer_folder)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0)
    for name, shape in llama_shapes(config):
        name = gguf_name(writer, config, name)
        if len(shape) == 1:
            writer.add_tensor(name, np.ones(shape, "f4"))
            continue
        blocks = random_bytes(random, (shape[0], shape[1] // 32, 18))
        # Scales of both signs cancel the codes' mean of -1/2.
        scales = (random.random(blocks.shape[:2], "f4") - 0.5) * (0.75 / math.sqrt(shape[1]))
        blocks.view("f2")[..., 0] = scales
        data = blocks.reshape(shape[0], -1)
        writer.add_tensor(name, data, raw_dtype=gguf.GGMLQuantizationType.Q4_0)
    finish_gguf(writer)


def shaped_like_llama_1b(path: Path, kind: str, layers: int = 16, widening: int = 1) -> Path:
    """Writes random weights of Llama-3.2-1B's shape, without PyTorch.

    The kind "fp8" is a folder, whose tied embedding is BF16 as in published FP8 models. "q4_0" is
    a GGUF file with every matrix in Q4_0.
    """
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_size": 2048 * widening,
        "intermediate_size": 8192 * widening,
        "num_hidden_layers": layers,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "vocab_size": 128256,
        "max_position_embeddings": 131072,
        "rms_norm_eps": 1e-5,
        "rope_parameters": LLAMA3_ROPE,
        "tie_word_embeddings": True,
    }
    if kind.lower() == "fp8":
        write_random_fp8(path, write_tokenizer("llama3", path) | config)
    elif kind.lower() == "q4_0":
        with tempfile.TemporaryDirectory() as folder:
            write_random_q4_0(path, write_tokenizer("llama3", Path(folder)) | config, Path(folder))
    else:
        raise ValueError(f"the kind must be fp8 or q4_0, not {kind}")
    return path


def main(folder: Path) -> None:
    to_gguf(download(), folder / "smollm2.F16.gguf")
    for architecture in ARCHITECTURES:
        model = small(architecture, folder / architecture)
        to_gguf(model, folder / f"{architecture}.BF16.gguf", "BF16")
        wide = to_gguf(model, folder / f"{architecture}.F16.gguf")
        for kind in KINDS:
            quantized(wide, kind)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(f"usage: {sys.argv[0]} FOLDER")
    main(Path(sys.argv[1]))
