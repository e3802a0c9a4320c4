"""Shows what the compiler did to a function: as text, and as a page to open in a browser.

python examples/compare.py [page.html]
"""

import sys

import numpy as np

import tracer


def norm(v: np.ndarray) -> np.ndarray:
    return np.sqrt((v * v).sum())


@tracer.function(strict=True)
def descend(x: np.ndarray, rate: float) -> np.ndarray:
    for _ in range(100):
        x = x / norm(x) - norm(x) * np.exp(rate)
    return x / 2


if __name__ == "__main__":
    comparison = descend.compare(np.ones(512, np.float32), np.float32(-4))
    print(comparison)
    path = sys.argv[1] if len(sys.argv) > 1 else "descend.html"
    comparison.save(path)
    print(f"\nOpen {path} to step through the passes.")
