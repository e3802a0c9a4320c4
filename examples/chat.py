"""Chats with SmolLM2, a small language model, written in plain NumPy and compiled by one decorator.

pip install '.[chat]'
python examples/chat.py                                  # type a message, or an empty line to leave
python examples/chat.py "Why is the sky blue?" --compare # one answer, and its speed beside float32 NumPy's

To make a token, the model reads each weight once, so its speed is that of the memory. Narrower weights are faster: the
compiled `linear` widens them in registers as it multiplies, while NumPy would first write a float32 copy.
"""

import argparse
import json
import math
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tracer

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FORMATS = ("int8", "bfloat16", "float16", "float32")
POSITIONS = 2048
SYSTEM = "You are a helpful assistant."


class Config(NamedTuple):
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    hidden_size: int
    rms_norm_eps: float
    rope_theta: float
    eos_token_id: int


class Matrix(NamedTuple):
    """A row of weights for each output. Those in int8 have a scale for each row."""

    values: np.ndarray
    scale: np.ndarray | None = None


def narrowed(weights: np.ndarray, format: str) -> Matrix:
    if format == "int8":
        scale = np.maximum(np.abs(weights).max(axis=1), np.float32(1e-30)) / 127
        return Matrix(np.rint(weights / scale[:, None]).astype(np.int8), scale)
    # NumPy has no bfloat16. It is the upper half of a float32.
    return Matrix((weights.view(np.uint32) >> 16).astype(np.uint16) if format == "bfloat16" else weights.astype(format))


def widened(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.uint16:
        return (values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float32, copy=False)


def linear(x: np.ndarray, matrix: Matrix) -> np.ndarray:
    y = x @ widened(matrix.values).T
    return y if matrix.scale is None else y * matrix.scale


def rows_of(matrix: Matrix, rows: np.ndarray) -> np.ndarray:
    x = widened(matrix.values[rows])
    return x if matrix.scale is None else x * matrix.scale[rows, None]


def softmax(x: np.ndarray) -> np.ndarray:
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


class SmolLM:
    """Remembers the keys and values of the tokens it has read, so that each call needs only the new ones."""

    def __init__(self, config: Config, weights: dict[str, np.ndarray], format: str) -> None:
        self.config, self.width = config, config.hidden_size // config.num_attention_heads
        self.gains = {name: gain for name, gain in weights.items() if gain.ndim == 1}
        self.matrices = {name: narrowed(matrix, format) for name, matrix in weights.items() if matrix.ndim == 2}
        shape = config.num_hidden_layers, config.num_key_value_heads, POSITIONS, self.width
        self.keys, self.values = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
        angles = np.arange(POSITIONS)[:, None] / config.rope_theta ** (np.arange(0, self.width, 2) / self.width)
        self.cos, self.sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
        self.position = 0

    def norm(self, x: np.ndarray, name: str) -> np.ndarray:
        return x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + self.config.rms_norm_eps) * self.gains[name]

    def heads(self, x: np.ndarray, name: str) -> np.ndarray:
        return linear(x, self.matrices[name]).reshape(len(x), -1, self.width).transpose(1, 0, 2)

    def rotated(self, x: np.ndarray) -> np.ndarray:
        here = slice(self.position, self.position + x.shape[1])
        cos, sin, (first, second) = self.cos[here], self.sin[here], np.split(x, 2, axis=-1)
        return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)

    def attention(self, x: np.ndarray, layer: int) -> np.ndarray:
        start, end, name = self.position, self.position + len(x), f"layers.{layer}.self_attn"
        self.keys[layer, :, start:end] = self.rotated(self.heads(x, f"{name}.k_proj"))
        self.values[layer, :, start:end] = self.heads(x, f"{name}.v_proj")
        # Several heads of queries share each head of keys and values.
        queries = self.rotated(self.heads(x, f"{name}.q_proj"))
        queries = queries.reshape(self.config.num_key_value_heads, -1, len(x), self.width)
        scores = queries @ self.keys[layer, :, None, :end].swapaxes(2, 3) / math.sqrt(self.width)
        is_visible = np.arange(end) <= np.arange(start, end)[:, None]
        mixed = softmax(np.where(is_visible, scores, -np.inf)) @ self.values[layer, :, None, :end]
        return linear(mixed.transpose(2, 0, 1, 3).reshape(x.shape), self.matrices[f"{name}.o_proj"])

    def feed_forward(self, x: np.ndarray, name: str) -> np.ndarray:
        gate, up = linear(x, self.matrices[f"{name}.gate_proj"]), linear(x, self.matrices[f"{name}.up_proj"])
        return linear(gate * (0.5 + 0.5 * np.tanh(0.5 * gate)) * up, self.matrices[f"{name}.down_proj"])

    def forward(self, tokens: np.ndarray) -> np.ndarray:
        """Reads more tokens, and returns the logits of the one that follows."""
        x = rows_of(self.matrices["embed_tokens"], tokens)
        for layer in range(self.config.num_hidden_layers):
            name = f"layers.{layer}"
            x = x + self.attention(self.norm(x, f"{name}.input_layernorm"), layer)
            x = x + self.feed_forward(self.norm(x, f"{name}.post_attention_layernorm"), f"{name}.mlp")
        self.position += len(tokens)
        return linear(self.norm(x[-1], "norm"), self.matrices["embed_tokens"])


class CompiledSmolLM(SmolLM):
    forward = tracer.function(SmolLM.forward, strict=True)


def generate(model: SmolLM, prompt: Sequence[int], most: int) -> Iterator[int]:
    """Reads the prompt, and picks the likeliest next token until the model ends its turn."""
    unread = np.array(prompt)
    for _ in range(most):
        if (token := int(model.forward(unread).argmax())) == model.config.eos_token_id:
            return
        yield token
        unread = np.array([token])


def turn(message: str, is_first: bool) -> str:
    """A user's message in the model's format. A later one first closes the model's last answer."""
    before = f"<|im_start|>system\n{SYSTEM}" if is_first else ""
    return f"{before}<|im_end|>\n<|im_start|>user\n{message}<|im_end|>\n<|im_start|>assistant\n"


def load_pretrained() -> tuple[Config, dict[str, np.ndarray], Any]:
    try:
        from huggingface_hub import hf_hub_download
        from safetensors import deserialize
        from tokenizers import Tokenizer
    except ModuleNotFoundError as error:
        sys.exit(f"This example needs {error.name}. In the repository's root, run: pip install '.[chat]'")

    settings = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_text("utf-8"))
    weights = {}
    for name, tensor in deserialize(Path(hf_hub_download(REPOSITORY, "model.safetensors")).read_bytes()):
        bfloat16 = np.frombuffer(tensor["data"], np.uint16).reshape(tensor["shape"])
        weights[name.removeprefix("model.").removesuffix(".weight")] = widened(bfloat16)
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    return (
        Config(*(settings[field] for field in Config._fields)),
        weights,
        tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer,  # a step that tokenizers 1.0 added
    )


def answer(model: SmolLM, tokenizer: Any, message: str, most: int) -> None:
    prompt = tokenizer.encode(turn(message, is_first=model.position == 0)).ids
    if model.position + len(prompt) + most > POSITIONS:
        sys.exit(f"The conversation and its answer would take more than {POSITIONS} tokens, which is the limit.")
    tokens, shown = [], 0
    for token in generate(model, prompt, most):
        tokens.append(token)
        # A character may take several tokens.
        text = tokenizer.decode(tokens).rstrip("\N{REPLACEMENT CHARACTER}")
        print(text[shown:], end="", flush=True)
        shown = len(text)
    print()


def tokens_per_second(models: Sequence[SmolLM], prompt: Sequence[int], count: int = 30, rounds: int = 5) -> list[float]:
    """Medians over single tokens. The models take turns, and each reads the same tokens after the prompt."""
    seconds: list[list[float]] = [[] for _ in models]
    for _ in range(rounds):
        for model, taken in zip(models, seconds):
            model.position = 0
            model.forward(np.array(prompt))
            time.sleep(0.2)  # The threads of NumPy's BLAS spin for a while.
            for position in range(count):
                start = time.perf_counter()
                model.forward(np.array([prompt[position % len(prompt)]]))
                taken.append(time.perf_counter() - start)
    return [1 / statistics.median(taken) for taken in seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=f"Chats with {REPOSITORY}.")
    parser.add_argument("message", nargs="?", help="answer this alone, instead of reading messages")
    parser.add_argument("--weights", choices=FORMATS, default="int8", help="default: %(default)s")
    parser.add_argument("--tokens", type=int, default=200, help="the longest answer (default: %(default)s)")
    parser.add_argument("--compare", action="store_true", help="then time it beside NumPy with float32 weights")
    arguments = parser.parse_args()
    config, weights, tokenizer = load_pretrained()
    model = CompiledSmolLM(config, weights, arguments.weights)
    if arguments.message:
        answer(model, tokenizer, arguments.message, arguments.tokens)
    else:
        print("Type a message, or an empty line to leave. The first answers wait for the compiler.")
        for line in sys.stdin:
            if not line.strip():
                break
            answer(model, tokenizer, line.strip(), arguments.tokens)
    if arguments.compare:
        prompt = tokenizer.encode(turn("Why is the sky blue?", is_first=True)).ids
        plain, compiled = tokens_per_second([SmolLM(config, weights, "float32"), model], prompt)
        print(f"\nNumPy, float32: {plain:.1f} tokens a second")
        print(f"tracer, {arguments.weights}: {compiled:.1f} tokens a second, {compiled / plain:.2f} times as many")


if __name__ == "__main__":
    main()
