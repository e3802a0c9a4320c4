"""GPT-2 in plain NumPy, generating text with and without `tracer.function`.

pip install '.[gpt2]'
python examples/gpt2.py "Once upon a time" --tokens 40
python examples/gpt2.py --export gpt2.onnx
"""

import argparse
import json
import math
import statistics
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime

import tracer

REPOSITORY = "distilbert/distilgpt2"
MOST_TRACES = 4


class Config(NamedTuple):
    n_layer: int
    n_head: int
    n_embd: int
    n_positions: int
    layer_norm_epsilon: float


def gelu(x: np.ndarray) -> np.ndarray:
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def softmax(x: np.ndarray) -> np.ndarray:
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


class GPT2:
    """Remembers the keys and values of the tokens it has read, so that each call needs only the new ones."""

    def __init__(self, config: Config, weights: dict[str, np.ndarray]) -> None:
        self.config, self.weights = config, weights
        shape = config.n_layer, config.n_head, config.n_positions, config.n_embd // config.n_head
        self.keys = np.zeros(shape, dtype=np.float32)
        self.values = np.zeros(shape, dtype=np.float32)
        self.position = 0

    def linear(self, x: np.ndarray, name: str) -> np.ndarray:
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def layer_norm(self, x: np.ndarray, name: str) -> np.ndarray:
        deviation = np.sqrt(x.var(axis=-1, keepdims=True) + self.config.layer_norm_epsilon)
        normal = (x - x.mean(axis=-1, keepdims=True)) / deviation
        return normal * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def attention(self, x: np.ndarray, layer: int) -> np.ndarray:
        start, end = self.position, self.position + len(x)
        projected = self.linear(x, f"h.{layer}.attn.c_attn")
        queries, keys, values = projected.reshape(len(x), 3, self.config.n_head, -1).transpose(1, 2, 0, 3)
        self.keys[layer, :, start:end] = keys
        self.values[layer, :, start:end] = values

        # `np.sqrt` would give a float64 scalar, and that would make the scores float64.
        scores = queries @ self.keys[layer, :, :end].transpose(0, 2, 1) / math.sqrt(queries.shape[-1])
        is_visible = np.arange(end) <= np.arange(start, end)[:, None]
        mixed = softmax(np.where(is_visible, scores, -np.inf)) @ self.values[layer, :, :end]
        return self.linear(mixed.transpose(1, 0, 2).reshape(x.shape), f"h.{layer}.attn.c_proj")

    def forward(self, tokens: np.ndarray) -> np.ndarray:
        """Reads more tokens, and returns the logits of the one that follows."""
        embeddings = self.weights["wte.weight"]
        x = embeddings[tokens] + self.weights["wpe.weight"][self.position : self.position + len(tokens)]
        for layer in range(self.config.n_layer):
            x = x + self.attention(self.layer_norm(x, f"h.{layer}.ln_1"), layer)
            hidden = gelu(self.linear(self.layer_norm(x, f"h.{layer}.ln_2"), f"h.{layer}.mlp.c_fc"))
            x = x + self.linear(hidden, f"h.{layer}.mlp.c_proj")
        self.position += len(tokens)
        return embeddings @ self.layer_norm(x[-1], "ln_f")


class CompiledGPT2(GPT2):
    forward = tracer.function(GPT2.forward, strict=True)


class Generation(NamedTuple):
    tokens: list[int]
    seconds: list[float]  # for each token; the first includes reading the prompt


def generate(model: GPT2, prompt: Sequence[int], count: int) -> Generation:
    """Picks the likeliest next token, `count` times."""
    model.position = 0
    unread, tokens, seconds = np.array(prompt), [], []
    for _ in range(count):
        start = time.perf_counter()
        tokens.append(int(model.forward(unread).argmax()))
        seconds.append(time.perf_counter() - start)
        unread = np.array(tokens[-1:])
    return Generation(tokens, seconds)


def export(config: Config, weights: dict[str, np.ndarray], path: Path) -> None:
    """The file takes any number of tokens. The keys, the values and the position are its state."""
    CompiledGPT2(config, weights).forward.export(path, np.arange(3), dynamic={"tokens": {0: "count"}})


def generate_from_file(path: Path, prompt: Sequence[int], count: int) -> list[int]:
    """As `generate`, with nothing but onnxruntime. State that is not fed has the value that it was exported with."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # It warns of each input that has a default.
    session = onnxruntime.InferenceSession(path, options)
    names = [value.name for value in session.get_overridable_initializers()]
    feeds, tokens = {"tokens": np.array(prompt)}, []
    for _ in range(count):
        logits, *state = session.run(["output", *(f"{name}_out" for name in names)], feeds)
        tokens.append(int(logits.argmax()))
        feeds = {"tokens": np.array(tokens[-1:]), **dict(zip(names, state))}
    return tokens


def load_pretrained() -> tuple[Config, dict[str, np.ndarray], Any]:
    try:
        from huggingface_hub import hf_hub_download
        from safetensors.numpy import load_file
        from tokenizers import Tokenizer
    except ModuleNotFoundError as error:
        sys.exit(f"This example needs {error.name}. In the repository's root, run: pip install '.[gpt2]'")

    settings = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_text("utf-8"))
    weights = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    return (
        Config(*(settings[field] for field in Config._fields)),
        {name.removeprefix("transformer."): array for name, array in weights.items()},
        tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer,  # a step that tokenizers 1.0 added
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=f"Generates text with {REPOSITORY}, plain and compiled.")
    parser.add_argument("prompt", nargs="?", default="When the ship finally reached the island, the crew")
    parser.add_argument("--tokens", type=int, default=30, help="how many to generate (default: %(default)s)")
    parser.add_argument("--export", type=Path, help="also write the model to this ONNX file, and generate from that")
    arguments = parser.parse_args()
    config, weights, tokenizer = load_pretrained()
    prompt = tokenizer.encode(arguments.prompt).ids
    if not prompt or not 2 <= arguments.tokens <= config.n_positions - len(prompt):
        parser.error(f"give a prompt and at least 2 tokens to generate, {config.n_positions} tokens at most in all")

    # Each model generates twice: the first run compiles and warms the caches, and the second is timed.
    plain_model, compiled_model = GPT2(config, weights), CompiledGPT2(config, weights)
    _, plain = (generate(plain_model, prompt, arguments.tokens) for _ in range(2))
    first, compiled = (generate(compiled_model, prompt, arguments.tokens) for _ in range(2))
    traces = CompiledGPT2.forward.trace_count

    print(tokenizer.decode(prompt + compiled.tokens).rstrip(), end="\n\n")
    for name, (_, seconds) in [("NumPy", plain), ("tracer", compiled)]:
        reading, per_token = seconds[0] * 1e3, statistics.median(seconds[1:]) * 1e3
        print(f"{name:6} {reading:6.1f} ms for the prompt's {len(prompt)} tokens, {per_token:5.1f} ms per new token")
    print(f"Compiling took {sum(first.seconds) - sum(compiled.seconds):.1f} s more, in {traces} traces.")
    if not plain.tokens == first.tokens == compiled.tokens:
        sys.exit(f"The tokens differ. NumPy wrote: {tokenizer.decode(prompt + plain.tokens)}")
    if traces > MOST_TRACES:
        sys.exit(f"Expected at most {MOST_TRACES} traces.\n{CompiledGPT2.forward.explain()}")
    print("Both picked the same tokens.")
    if arguments.export:
        export(config, weights, arguments.export)
        if (tokens := generate_from_file(arguments.export, prompt, arguments.tokens)) != plain.tokens:
            sys.exit(f"The tokens differ. The file wrote: {tokenizer.decode(prompt + tokens)}")
        print(f"So did {arguments.export}, in plain onnxruntime.")


if __name__ == "__main__":
    main()
