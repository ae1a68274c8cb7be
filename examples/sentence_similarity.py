"""Scores how alike sentences are, with a Hugging Face model that xdna-accel runs.

    python sentence_similarity.py DIR [SENTENCE ...]

It exports MiniLM to DIR/minilm.tosa, runs that with `xdna-accel` from PATH, and compares the scores
with PyTorch's. Tokenising and the embedding look-up stay in Python.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from transformers import AutoModel, AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TOKENS = 32
SENTENCES = [
    "A man is playing a guitar.",
    "Someone strums a musical instrument.",
    "The central bank raised interest rates.",
    "Borrowing money just became more expensive.",
]


class Similarity(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """From token embeddings to the cosine of each pair of sentences."""

    def __init__(self, encoder: torch.nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, embeddings: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        padding = (mask[:, None, None, :] - 1.0) * 10000.0
        tokens = self.encoder(embeddings, attention_mask=padding)[0].float()
        sums = (tokens * mask[:, :, None].float()).sum(1)
        units = sums * (sums * sums).sum(1, keepdim=True).rsqrt()
        return units @ units.T


def export(model: torch.nn.Module, inputs: tuple[torch.Tensor, ...], graph: Path) -> None:
    spec = TosaCompileSpec("TOSA-1.0+FP+bf16")
    spec.dump_intermediate_artifacts_to(str(graph.parent))
    to_edge_transform_and_lower(
        torch.export.export(model, inputs),
        partitioner=[TOSAPartitioner(spec)],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    # More than one file would mean that ExecuTorch left part of the model out of TOSA.
    (exported,) = graph.parent.glob("output*.tosa")
    exported.replace(graph)


@torch.no_grad()  # type: ignore[untyped-decorator, unused-ignore]
def main(folder: Path, sentences: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    bert = AutoModel.from_pretrained(MODEL, attn_implementation="eager").eval()
    words = AutoTokenizer.from_pretrained(MODEL)(
        sentences, padding="max_length", truncation=True, max_length=TOKENS, return_tensors="pt"
    )
    embeddings, mask = bert.embeddings(words["input_ids"]), words["attention_mask"].float()
    model = Similarity(bert.encoder)
    expected = model(embeddings, mask).numpy()

    graph = folder / "minilm.tosa"
    export(model.bfloat16(), (embeddings.bfloat16(), mask.bfloat16()), graph)
    np.save(folder / "embeddings.npy", embeddings.numpy())
    np.save(folder / "mask.npy", mask.numpy())
    inputs = [f"{name}={folder / name}.npy" for name in ("embeddings", "mask")]
    subprocess.run(["xdna-accel", "run", graph, *inputs, "--convert", "--out", folder], check=True)

    scores = np.load(folder / "output-0.npy")
    for sentence, row in zip(sentences, scores, strict=True):
        print(" ".join(f"{score:5.2f}" for score in row), "", sentence)
    difference = np.abs(scores - expected).max()
    print(f"largest difference from PyTorch in FP32: {difference:.3f}")
    sys.exit(0 if difference < 0.02 else 1)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2:] or SENTENCES)
