"""Random nodes of every family. Some are invalid, and ONNX Runtime then rules them out."""

from dataclasses import dataclass
from functools import partial

import numpy as np


@dataclass(frozen=True)
class Call:
    text: str
    outputs: int = 1
    exact: bool = True
    """Whether exact operands give an exact result."""
    decides: bool = False
    """Whether the last bit of an operand can change the result by much."""
    takes_nan: bool = True
    """Whether the specification settles what NaN and infinity do."""
    before: str = ""
    """Nodes that only this one uses."""


rounded = partial(Call, exact=False)
ordering = partial(Call, takes_nan=False)
deciding = partial(Call, decides=True, takes_nan=False)


def _is_filled(graph, x):
    """For some operators, the specification leaves open what an empty tensor gives."""
    return all(y.size for y in graph.tensors[x].arrays)


def _is_image(x):
    return x.ndim in (3, 4) and 0 not in x.shape[1:] and x.shape[1] < 300


def random_call(graph, x):
    tensor = graph.tensors[x]
    alike = [name for name, y in graph.tensors.items() if y.dtype == tensor.dtype]
    families = [conversions, *[views, views, indexing] * bool(tensor.shape)]
    if tensor.dtype == bool:
        families += [logic] * 2
    elif tensor.dtype.kind != "f":
        families += [integers] * 2
    elif tensor.dtype == "float32":
        families += [arithmetic] * 2 + [reductions, products] * bool(tensor.shape)
        families += [images] * 2 * all(map(_is_image, tensor.arrays))
        families += [recurrent] * (len(tensor.shape) == 3 and _is_filled(graph, x))
        families += [classical] * (len(tensor.shape) == 2 and _is_filled(graph, x))
        families += [containers] * (bool(tensor.shape) and _is_filled(graph, x))
    family = graph.pick(*families)
    return graph.pick(*family(graph, x, graph.pick(*alike), tensor.shape))()


def condition(graph, x):
    """A scalar that depends on a size."""
    size = graph.add(Call(f"Size({x})"))
    return size and Call(f"Less({size}, {graph.constant(np.prod(graph.tensors[x].shape), int)})")


def arithmetic(g, x, other, shape):
    pick = g.pick
    smooth = (
        "Tanh",
        "Sigmoid",
        "Gelu",
        "Erf",
        "Softplus",
        "Softsign",
        "Sin",
        "Exp",
        "HardSwish",
        "Elu",
    )
    yield lambda: rounded(f"{pick(*smooth)}({x})", takes_nan=False)
    yield lambda: Call(f"{pick('Neg', 'Abs', 'Identity')}({x})")
    yield lambda: ordering(f"{pick('Relu', 'LeakyRelu<alpha = 0.25>')}({x})")
    yield lambda: ordering(f"Clip({x}, {g.constant(-1, 'f4')}, {g.constant(pick(0, 6), 'f4')})")
    yield lambda: ordering(f"{pick('Max', 'Min', 'PRelu')}({x}, {other})")
    yield from [lambda: Call(f"{pick('Add', 'Mul', 'Sub')}({x}, {other})")] * 2
    yield from [
        lambda: rounded(
            f"{pick('Add', 'Mul', 'Sub')}({x}, {g.normal(*(pick(1, 1, n) for n in shape))})"
        )
    ] * 2
    yield lambda: rounded(f"Div({x}, {g.constant(pick(3, -0.7, 4), 'f4')})")
    yield lambda: rounded(f"Pow({x}, {g.constant(pick(2, 3, 0.3), 'f4')})", decides=True)
    yield lambda: deciding(f"{pick('Floor', 'Ceil', 'Round', 'Sign')}({x})")
    yield lambda: Call(f"{pick('Less', 'Equal', 'GreaterOrEqual')}({x}, {other})", decides=True)
    yield lambda: Call(f"{pick('IsNaN', 'IsInf')}({x})")
    yield lambda: deciding(
        f"QuantizeLinear({x}, {g.constant(0.25, 'f4')}, {g.constant(9, pick('u1', 'i1'))})"
    )


def integers(g, x, other, shape):
    pick, dtype = g.pick, g.tensors[x].dtype
    yield lambda: Call(
        f"{pick('Add', 'Sub', 'Mul', 'Max', 'BitwiseXor', 'Less', 'Equal')}({x}, {other})"
    )
    yield lambda: Call(f"{pick('Div', 'Mod')}({x}, {g.constant(pick(1, 3, 7), dtype)})")
    yield lambda: Call(f"DequantizeLinear({x}, {g.constant(0.125, 'f4')}, {g.constant(3, dtype)})")
    yield lambda: Call(f"Reduce{pick('Sum', 'Max')}({x}, {g.constant([-1])})")
    if shape and dtype == "uint8":
        zero, filters = g.constant(9, dtype), pick(1, 17, 70)

        def weights(*sizes):
            return g.constant(g.random.integers(sizes, -50, 50, "int8"))

        yield lambda: Call(f"MatMulInteger({x}, {weights(shape[-1], filters)}, {zero})")
        yield lambda: Call(
            f"ConvInteger({x}, {weights(filters, *shape[1:2], *[1] * len(shape[2:]))}, {zero})"
        )


def logic(g, x, other, shape):
    a, b = (g.pick(*(k for k, y in g.tensors.items() if y.dtype == "float32")) for _ in range(2))
    yield lambda: Call(f"{g.pick('And', 'Or', 'Xor')}({x}, {other})")
    yield lambda: Call(f"Not({x})")
    yield from [lambda: Call(f"Where({x}, {a}, {b})")] * 3


def conversions(g, x, other, shape):
    if g.tensors[x].dtype != "float32":
        yield lambda: Call(f"Cast<to = 1>({x})")
    else:  # To int32, int64, bool or float64.
        yield lambda: deciding(f"Cast<to = {g.pick(6, 7, 9, 11)}>({x})")
        yield lambda: Call(f"Shape({x})")
        yield lambda: deciding(f"DynamicQuantizeLinear({x})", 3) if _is_filled(g, x) else None


def views(g, x, other, shape):
    pick, c, rank = g.pick, g.constant, len(shape)
    axis, order = pick(*range(rank)), g.random.generator.permutation(rank).tolist()
    parts = pick((-1,), (2, -1), (-1, 2), (1, -1))
    cut = pick(
        (1, 99, axis, 1), (0, -1, axis, 2), (-1, -999, axis, -1), (2, 1, axis, 1), (0, 1, axis, 1)
    )
    border = pick("constant", "constant", "edge", "reflect", "wrap")

    def reshape_like_other():
        sizes = g.add(Call(f"Shape({other})"))
        return sizes and Call(f"{pick('Reshape', 'Expand')}({x}, {sizes})")

    yield from [lambda: Call(f"Transpose<perm = {order}>({x})")] * 2
    yield from [
        lambda: Call(
            f"Reshape({x}, {c([*[0] * axis, *parts, *shape[axis + 3 - len(parts) :]], int)})"
        )
    ] * 2
    yield reshape_like_other
    yield lambda: Call(f"Flatten<axis = {axis}>({x})")
    yield lambda: Call(f"{pick('Unsqueeze', 'Squeeze')}({x}, {c([axis])})")
    yield lambda: Call(f"Slice({x}, {', '.join(c([n]) for n in cut)})")
    yield lambda: Call(f"Split<axis = {axis}, num_outputs = 2>({x})", 2)
    # ONNX Runtime would let an empty operand have any shape.
    joined = pick(x, other) if _is_filled(g, x) and _is_filled(g, other) else x
    yield lambda: Call(f"Concat<axis = {axis}>({x}, {joined})")
    yield lambda: Call(f'Pad<mode = "{border}">({x}, {c([pick(0, 0, 1) for _ in shape * 2])})')
    yield lambda: Call(f"Tile({x}, {c([pick(1, 1, 2) for _ in shape])})")
    yield lambda: Call(f"Expand({x}, {c([pick(1, 3) if n == 1 else 1 for n in shape])})")
    yield lambda: Call(f"Trilu<upper = {pick(0, 1)}>({x}, {c(pick(0, 1, -2))})")


def indexing(g, x, other, shape):
    pick, c, axis = g.pick, g.constant, g.pick(*range(len(shape)))

    def indices(sizes, size=shape[axis]):
        return c(g.random.integers(sizes, -size, max(size - 1, 0)))

    def scatter(kind, reading, at):
        updates = g.add(Call(f"Gather{reading}({other}, {at})"))
        return updates and Call(f"Scatter{kind}({x}, {at}, {updates})", exact=False)

    some = [min(n, pick(1, 3, 99)) for n in shape]
    yield from [lambda: Call(f"Gather<axis = {axis}>({x}, {indices(pick((), 5, (2, 3)))})")] * 2
    yield lambda: Call(f"GatherElements<axis = {axis}>({x}, {indices(some)})")
    if _is_filled(g, x):  # Or ONNX Runtime lets an index be out of range.
        yield lambda: Call(f"GatherND({x}, {indices((4, 1), shape[0])})")
    along = f"Elements<axis = {axis}"
    yield lambda: scatter(f'{along}, reduction = "add">', f"{along}>", indices(some))
    yield lambda: scatter("ND", "ND", c([[0]])) if _is_filled(g, other) else None
    yield lambda: Call(
        f"Compress<axis = {axis}>({x}, {c(g.random.integers(shape[axis], 0, 1), bool)})"
    )
    yield lambda: deciding(f"NonZero({x})")
    yield lambda: deciding(
        f"TopK<axis = {axis}, largest = {pick(0, 1)}>({x}, {c(some[axis:][:1])})",
        2,
    )
    yield lambda: deciding(f"Unique<sorted = {pick(0, 1)}>({x})", 4)


def reductions(g, x, other, shape):
    pick, c, axis = g.pick, g.constant, g.pick(*range(len(shape)))
    axes = g.random.generator.permutation(len(shape))[: pick(1, 2)]
    rest = f"<keepdims = {pick(0, 1, 1)}>({x}, {c(axes)})"
    yield lambda: rounded(f"Reduce{pick('Sum', 'SumSquare', 'L1', 'L2')}{rest}")
    if _is_filled(g, x):
        yield lambda: rounded(f"Reduce{pick('Mean', 'LogSumExp')}{rest}", takes_nan=False)
    yield lambda: ordering(f"Reduce{pick('Max', 'Min')}{rest}")
    yield lambda: deciding(
        f"Arg{pick('Max', 'Min')}<axis = {axis}, select_last_index = {pick(0, 1)}>({x})"
    )
    yield from [
        lambda: rounded(f"{pick('Softmax', 'LogSoftmax')}<axis = {axis}>({x})", takes_nan=False)
    ] * 2
    yield lambda: rounded(
        f"LayerNormalization<epsilon = 0.1>({x}, {g.normal(shape[-1])})", takes_nan=False
    )
    yield lambda: rounded(
        f"CumSum<reverse = {pick(0, 1)}, exclusive = {pick(0, 1)}>({x}, {c(axis)})"
    )


def products(g, x, other, shape):
    depth, width = shape[-1], g.pick(1, 4, 16, 24, 70, 200)
    scale, turned = max(depth, 1) ** -0.5, [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]

    def attention():
        keys = g.add(Call(f"Transpose<perm = {turned}>({other})"))
        scores = keys and g.add(rounded(f"MatMul({x}, {keys})"))
        scaled = scores and g.add(rounded(f"Mul({scores}, {g.constant(scale, 'f4')})"))
        weights = scaled and g.add(rounded(f"Softmax({scaled})", takes_nan=False))
        return weights and rounded(f"MatMul({weights}, {other})")

    yield from [lambda: rounded(f"MatMul({x}, {g.normal(depth, width, scale=scale)})")] * 3
    yield lambda: rounded(f"MatMul({x}, {other})")
    yield lambda: rounded(
        f"Gemm<transB = 1, alpha = {scale}>({x}, {g.normal(width, depth)}, {g.normal(width)})"
    )
    yield lambda: rounded(f'Einsum<equation = "...i,...i->...">({x}, {other})', takes_nan=False)
    yield attention


def images(g, x, other, shape):
    pick, (_, channels, *sizes), filters = g.pick, shape, g.pick(1, 4, 16, 24, 70)
    least = np.min([y.shape[2:] for y in g.tensors[x].arrays], 0).tolist()
    taps = [min(pick(1, 2, 3, 3, 5), n) for n in least]
    strides = f"strides = {[pick(1, 1, 2)] * len(sizes)}"
    windows = f"{strides}, pads = {[pick(0, n // 2) for n in taps * 2]}"
    gaps, group = f"dilations = {[pick(1, 1, 2)] * len(sizes)}", pick(1, 1, 2, 4)

    def weights(*sizes):
        return g.normal(*sizes, *taps, scale=(channels * np.prod(taps)) ** -0.5)

    def resize():
        scales = g.constant([1, 1, *[pick(2, 0.5)] * len(sizes)], "f4")
        return rounded(
            f'Resize<mode = "{pick("nearest", "linear")}">({x}, "", {scales})', takes_nan=False
        )

    each = partial(g.normal, channels)
    yield from [
        lambda: rounded(
            f"Conv<{windows}, {gaps}>({x}, {weights(filters, channels)}, {g.normal(filters)})"
        )
    ] * 4
    yield lambda: rounded(
        f"Conv<{windows}, group = {max(channels // group, 1)}>({x}, {weights(channels, group)})"
    )
    yield lambda: rounded(
        f"ConvTranspose<{strides}>({x}, {weights(channels, filters)})", takes_nan=False
    )
    yield lambda: ordering(f"MaxPool<kernel_shape = {taps}, {windows}>({x})")
    yield lambda: rounded(
        f"AveragePool<kernel_shape = {taps}, {windows}, count_include_pad = {pick(0, 1)}>({x})"
    )
    yield lambda: rounded(f"GlobalAveragePool({x})", takes_nan=False)
    yield lambda: rounded(
        f"BatchNormalization({x}, {each()}, {each()}, {each()}, {g.constant([2] * channels, 'f4')})"
    )
    yield lambda: rounded(
        f"InstanceNormalization<epsilon = 0.1>({x}, {each()}, {each()})", takes_nan=False
    )
    yield resize
    yield lambda: rounded(
        f'GridSample<padding_mode = "{pick("zeros", "border")}", align_corners = {pick(0, 1)}>'
        f"({x}, {g.normal(shape[0], 3, pick(1, 17), 2, scale=0.7)})",
        takes_nan=False,
    )
    yield lambda: rounded(f"LRN<size = 3, alpha = 0.01>({x})", takes_nan=False)
    yield lambda: Call(f'DepthToSpace<blocksize = 2, mode = "{pick("DCR", "CRD")}">({x})')
    yield lambda: Call(f"SpaceToDepth<blocksize = 2>({x})")


def recurrent(g, x, other, shape):
    (kind, gates), hidden = g.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4)), g.pick(1, 5, 16)
    direction, count = g.pick(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    w, r = (g.normal(count, gates * hidden, n, scale=0.2) for n in (shape[-1], hidden))
    options = f'hidden_size = {hidden}, direction = "{direction}"'
    yield lambda: rounded(f"{kind}<{options}>({x}, {w}, {r})", 2, takes_nan=False)
    yield lambda: rounded(f"DFT({x})", takes_nan=False)


def classical(g, x, other, shape):
    def numbers(count):
        return (g.random.integers(count, -8, 8) / 8).tolist()

    def ml(text, kind=rounded):
        return kind(f"ai.onnx.ml.{text}({x})", takes_nan=False)

    width, targets = shape[1], g.pick(1, 3, 17)
    linear = f"coefficients = {numbers(targets * width)}, intercepts = {numbers(targets)}"
    mode = g.pick("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")
    stumps = (
        f"nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_values = {numbers(3)}, "
        f"nodes_featureids = [{g.pick(*range(width))}, 0, 0], "
        f'nodes_modes = ["BRANCH_{mode}", "LEAF", "LEAF"], '
        "nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0], n_targets = 1, "
        "target_treeids = [0, 0], target_nodeids = [1, 2], target_ids = [0, 0], "
        f"target_weights = {numbers(2)}"
    )
    yield lambda: ml(f"Scaler<offset = {numbers(width)}, scale = {numbers(width)}>")
    # ONNX Runtime does not check the number of features, which a feed or a loop may change.
    fits = not g.depth and all(y.shape[1] == width for y in g.tensors[x].arrays)
    yield lambda: ml(f"LinearRegressor<{linear}, targets = {targets}>") if fits else None
    yield lambda: ml("Binarizer<threshold = 0.25>", deciding)
    yield lambda: ml(f"TreeEnsembleRegressor<{stumps}>", deciding)


def containers(g, x, other, shape):
    """Sequences and Scan. Each call is several nodes, as only tensors are kept between calls."""
    axis, (first, second, third) = g.pick(*range(len(shape))), (g.fresh("t") for _ in range(3))
    split = f"{first} = SplitToSequence<axis = {axis}, keepdims = 0>({x})"
    grown = f"{first} = SequenceConstruct({x}) {second} = SequenceInsert({first}, {other})"
    sums = f"{third} = Add({first}, {second}) {third}_ = Neg({third})"
    step = f"g ({first}, {second}) => ({third}, {third}_) {{ {sums} }}"
    yield lambda: Call(f"ConcatFromSequence<axis = -1, new_axis = 1>({first})", before=split)
    yield lambda: Call(f"SequenceAt({first}, {g.constant(g.pick(0, -1))})", before=split)
    yield lambda: Call(f"SequenceAt({second}, {g.constant(g.pick(0, 1))})", before=grown)
    yield lambda: rounded(
        f"Scan<num_scan_inputs = 1, scan_input_directions = [{g.pick(0, 1)}], body = {step}>"
        f"({g.normal(*shape[1:])}, {x})",
        2,
    )
