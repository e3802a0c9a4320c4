"""An environment in which the real CUDA provider of `onnxruntime-gpu` runs on the stand-in of `cuda_runtime.c`.

The provider loads, places nodes and hands our operators its memory and stream. None of its own kernels runs.
"""

import ctypes
import os
import re
import subprocess
from pathlib import Path

from foreign.headers import from_nvidia, needed

from tracer.backends.native.linking import _compiler

IS_ON = bool(os.environ.get("TRACER_TEST_STUB_CUDA"))
_WHEEL = Path(__file__).parents[3] / ".tools" / "cuda"
_LIBRARIES = "cuda.so.1 cudart.so.13 cublas.so.13 cublasLt.so.13 curand.so.10 cudnn.so cudnn.so.9".split()
# What the other functions do, by their names. Those that match none only succeed.
_KINDS = {
    r"Launch|[gG]emm|geam|Matmul$|Forward$|Execute$|(Reduce|Add)Tensor$|Memcpy2D": "return refuse();",
    r"Get(Last)?(Error|Status)(Name|String)$": "return (long)describe();",
    r"^cu(da(Stream|Event)|blas(Lt)?|dnn)Create": "return create(first);",
}


def _other_functions(provider, written):
    yield "int refuse(void), create(void **); const char *describe(void);"
    found = re.findall(rb"\0(_*(cu(?:da|blas|dnn|rand)?[A-Z]\w+))(?=\0)", provider)
    # The linker stores a name as the end of a longer one.
    for name in sorted({x.decode() for pair in found for x in pair}):
        body = next((body for pattern, body in _KINDS.items() if re.search(pattern, name)), "return 0;")
        yield "" if f"{name}(" in written else f"long {name}(void **first) {{ {body} }}"


def environment(folder):
    provider = _WHEEL / "onnxruntime/capi/libonnxruntime_providers_cuda.so"
    needed(provider.exists(), "onnxruntime-gpu")
    source, headers = Path(__file__).with_name("cuda_runtime.c"), from_nvidia("include/crt").parent
    (folder / "others.c").write_text("\n".join(_other_functions(provider.read_bytes(), source.read_text())))
    command = *_compiler(), "-shared", "-fPIC", "-I", headers, "-o", "stub.so", source, "others.c"
    subprocess.run(command, cwd=folder, check=True)
    for name in _LIBRARIES:
        (folder / f"lib{name}").symlink_to("stub.so")
    return {**os.environ, "TRACER_TEST_STUB_CUDA": "1", "LD_LIBRARY_PATH": str(folder), "PYTHONPATH": str(_WHEEL)}


def refusals():
    """How many of the provider's own kernels have been asked for."""
    return ctypes.c_int.in_dll(ctypes.CDLL("libcudart.so.13"), "refusals").value
