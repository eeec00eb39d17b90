import os
import subprocess
import sys

import pytest
import torch

from uniflow_core import UniflowError
from uniflow_core.ops.sparse import backends

SHARED_BYTES = {75: 64 * 1024, 87: 99 * 1024, 90: 227 * 1024}  # For one program. Other Amperes have less than Orin.
COMPILE = """
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from uniflow_core.ops.sparse.triton_kernels import convolve_kernel, correlate_kernel, tiling

names = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}
for target, dtypes in ((75, 2), (87, 2), (90, 3)):
    for dtype in list(names)[:dtypes]:
        widest = tiling(256, 256, dtype)
        launches = {
            convolve_kernel: (widest[:3], dict(num_warps=widest.warps, num_stages=widest.stages)),
            correlate_kernel: ((64, 64, 64), {}),
        }
        for kernel, (blocks, options) in launches.items():
            sizes = dict(zip(("block_rows", "block_in", "block_out"), blocks))
            kinds = dict(reads="*i32", sums="*fp32", slope="fp32") | dict.fromkeys(sizes, "constexpr")
            kinds |= dict.fromkeys(("rows", "parts", "has_skip", "offsets", "inputs", "outputs"), "i32")
            signature = {name: kinds.get(name, "*" + names[dtype]) for name in kernel.arg_names}
            aligned = [i for i, name in enumerate(signature) if "*" in signature[name] or name.endswith("puts")]
            source = ASTSource(kernel, signature, sizes, {(i,): [["tt.divisibility", 16]] for i in aligned})
            code = triton.compile(source, GPUTarget("cuda", target, 32), options)
            assert f".target sm_{target}" in code.asm["ptx"] and code.asm["cubin"]
            print(target, int("mma" in code.asm["ptx"]), code.metadata.shared)
"""


@pytest.fixture
def uncached():
    caches = (backends.load_backend, backends.resolve_backend)
    for function in caches:
        function.cache_clear()
    yield
    for function in caches:
        function.cache_clear()


def test_the_triton_kernels_compile_for_turing_orin_and_hopper_and_use_tensor_cores_from_ampere_on(triton, tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", COMPILE], env=environment, text=True)
    kernels = [tuple(map(int, line.split())) for line in printed.splitlines()]
    assert [target for target, _, _ in kernels] == [75] * 4 + [87] * 4 + [90] * 6
    for target, uses_tensor_cores, shared_bytes in kernels:
        assert uses_tensor_cores or target == 75
        assert shared_bytes <= SHARED_BYTES[target]


def test_a_back_end_that_computes_wrongly_is_refused(uncached, triton, monkeypatch):
    kernels, device = backends.load_backend("triton"), torch.device("cuda" if torch.cuda.is_available() else "cpu")
    assert backends.resolve_backend("triton", device) == "triton"
    backends.resolve_backend.cache_clear()
    monkeypatch.setattr(kernels, "convolve", lambda *given, right=kernels.convolve: right(*given).roll(1, 0))
    with pytest.raises(UniflowError, match="comes out wrong"):
        backends.resolve_backend("triton", device)


def test_auto_falls_back_to_torch_with_one_warning(uncached, monkeypatch):
    monkeypatch.setitem(sys.modules, "uniflow_core.ops.sparse.triton_kernels", None)
    with pytest.warns(RuntimeWarning, match="slower torch back end.*triton") as caught:
        names = [backends.resolve_backend("auto", torch.device("cuda")) for _ in range(3)]
    assert (names, len(caught)) == (["torch"] * 3, 1)
    assert backends.resolve_backend("auto", torch.device("cpu")) == "numba"


@pytest.mark.parametrize(
    ("name", "device", "cause"),
    [
        ("numba", "cuda", "does not run on cuda"),
        ("triton", "cpu", "does not run on cpu"),
        ("spconv", "cpu", "`spconv` extra"),
    ],
)
def test_a_back_end_that_is_not_there_is_named(uncached, monkeypatch, name, device, cause):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setitem(sys.modules, "uniflow_core.ops.sparse.spconv_kernels", None)
    with pytest.raises(UniflowError, match=cause):
        backends.resolve_backend(name, torch.device(device))
