"""A spill in a loop of multiplies ruins it, so the tiles must fit each CPU's registers."""

import re
from collections import defaultdict

import ml_dtypes
import numpy as np
import pytest

from castiron.api.model import open_source
from castiron.base.artifact import Variant
from castiron.base.cpu import named_cpu
from castiron.codegen import Target
from castiron.compiler import compiling, schedule_variant
from support import Random, model_of

CPUS = ["x86-64", "x86-64-v3", "x86-64-v4", "znver4", "cortex-a72", "neoverse-n1", "neoverse-v2"]
MULTIPLY = re.compile(r"\t(v?mulp[sd]|vfn?madd\d+p[sd]|v?pmadd|v?pmul|vpdp|fmla|fmul|mla|u?sdot)")


def assembly(model, cpu):
    with compiling():
        (_, scheduled), _ = schedule_variant(open_source(model), Variant(), named_cpu(cpu))
        return scheduled.module.assembly()


def inner_loops(text):
    """Each innermost loop that multiplies, by LLVM's comments: its function and its lines."""
    for function, body in re.findall(r"^(\w+):.*?\n(.*?)^\.Lfunc_end", text, re.M | re.S):
        loops, innermost = defaultdict(list), []
        for block in re.split(r"^(?=\.LBB|(?:#|//) %bb\.)", body, flags=re.M):
            if "This Inner Loop Header" in block:
                innermost.append(header := re.match(r"\.L(BB\w+)", block)[1])
                loops[header] += block.splitlines()
            elif member := re.search(r"in Loop: Header=(\w+)", block):
                loops[member[1]] += block.splitlines()
        yield from ((function, loops[x]) for x in innermost if any(map(MULTIPLY.match, loops[x])))


def spills(lines):
    return [line for line in lines if re.search(r"-byte (Folded )?(Spill|Reload)", line)]


def products(dtype, lanes):
    """Widths that ask for each shape of tile."""
    random, widths = Random(), [lanes * vectors for vectors in (1, 2, 3, 4, 5)]
    weights = {f"w{n}": random.normal((40, n), dtype=dtype) for n in widths}
    body = " ".join(f"y{n} = MatMul(x, w{n})" for n in widths)
    feed = {"x": random.normal((840, 40), dtype=dtype)}
    return model_of(body, feed, ", ".join(f"y{n}" for n in widths), dynamic=False, **weights)


def byte_products(reach, lanes):
    random, widths = Random(), [lanes * vectors for vectors in (1, 2, 3, 4, 5)]
    weights = {f"w{n}": random.integers((64, n), -reach, reach, "int8") for n in widths}
    body = " ".join(f"y{n} = MatMulInteger(x, w{n})" for n in widths)
    feed = {"x": np.zeros((840, 64), "uint8")}
    return model_of(body, feed, ", ".join(f"y{n}" for n in widths), dynamic=False, **weights)


def narrow_weights(lanes):
    random = Random()
    weights = {
        "b": random.normal((256, 256), dtype=ml_dtypes.bfloat16),
        "h": random.normal((256, 256), dtype="float16"),
        "q": random.integers((256, 256), -8, 7, ml_dtypes.int4),
        "s": random.normal((8, 256)),
    }
    body = """fb = Cast<to = 1>(b) fh = Cast<to = 1>(h)
        fq = DequantizeLinear<axis = 0, block_size = 32>(q, s)
        t = MatMul(x, fb) u = MatMul(t, fh) y = MatMul(u, fq)"""
    return model_of(body, {"x": random.normal((1, 256))}, dynamic=[0], **weights)


def convolution(shape, groups=1, step=1):
    random, count = Random(), len(shape) - 2
    body = f"y = Conv<group = {groups}, strides = {[step] * count}>(x, w)"
    feed = {"x": random.normal((1, 64, *[58] * count))}
    return model_of(body, feed, dynamic=[0, 1 + count], w=random.normal(shape))


def attention(lanes):
    feed = {name: np.zeros((1, 4, 128, 64), "float32") for name in "qkv"}
    return model_of("y = Attention(q, k, v)", feed, opset=23, dynamic=[2])


MODELS = {
    "float32": lambda lanes: products("float32", lanes),
    "float64": lambda lanes: products("float64", lanes // 2),
    "bytes": lambda lanes: byte_products(127, lanes),
    "small bytes": lambda lanes: byte_products(64, lanes),
    "narrow weights": narrow_weights,
    "pairs, where they pay": lambda lanes: convolution((256, 64, 3, 3), 1, 2),
    "winograd": lambda lanes: convolution((64, 64, 3, 3)),
    "depthwise 3x3": lambda lanes: convolution((64, 1, 3, 3), 64),
    "depthwise 3x3, strided": lambda lanes: convolution((64, 1, 3, 3), 64, 2),
    "depthwise 7x7": lambda lanes: convolution((64, 1, 7, 7), 64),
    "depthwise 5x5, strided": lambda lanes: convolution((64, 1, 5, 5), 64, 2),
    "depthwise 31": lambda lanes: convolution((64, 1, 31), 64),
    "attention": attention,
}


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("kind", MODELS)
def test_no_inner_loop_spills(kind, cpu):
    lanes = Target(named_cpu(cpu)).lanes()
    loops = list(inner_loops(assembly(MODELS[kind](lanes), cpu)))
    assert loops
    assert [(function, found) for function, lines in loops if (found := spills(lines))] == []


def test_the_search_finds_spills(monkeypatch):
    monkeypatch.setattr(Target, "vector_bytes", 64)  # Tiles for registers that AVX2 has not.
    loops = inner_loops(assembly(products("float32", 16), "x86-64-v3"))
    assert any(spills(lines) for _, lines in loops)


@pytest.mark.parametrize(
    ("cpu", "instruction"),
    [("x86-64", "pmaddwd"), ("znver4", "vpdpbusd"), ("neoverse-n1", "sdot"), ("apple-m2", "usdot")],
)
def test_bytes_are_multiplied_by_the_best_instruction(cpu, instruction):
    assert f"\t{instruction}\t" in assembly(byte_products(127, 4), cpu)
