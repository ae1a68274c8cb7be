"""Scores how alike sentences are, with MiniLM. It also needs `pip install tokenizers huggingface_hub`."""

import numpy as np
import xdna_accel
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "A man is playing a guitar.",
    "Someone strums a musical instrument.",
    "The central bank raised interest rates.",
    "Borrowing money just became more expensive.",
]

tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
ids = np.array([encoding.ids for encoding in tokenizer.encode_batch(SENTENCES)])
mask = np.sign(ids)
model = xdna_accel.load(hf_hub_download(MODEL, "onnx/model.onnx"), numerics="bf16")
tokens = model.run(input_ids=ids, attention_mask=mask, token_type_ids=0 * ids)["last_hidden_state"]
vectors = (tokens * mask[..., None]).sum(axis=1)
vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
for cosines, sentence in zip(vectors @ vectors.T, SENTENCES, strict=True):
    print(*(f"{cosine:5.2f}" for cosine in cosines), "", sentence)
