"""The cases, by family. Each family takes `size`, which picks from a small and a large choice."""

import numpy as np

from benchmarks.sweep.case import case

FLOATS = ("float32", "float16")
NUMBERS = (*FLOATS, "int64", "uint8")
MOVED = ("float32", "int64", "uint8")


def indices(high, shape):
    return np.random.default_rng(1).integers(0, high, shape)


def uniform(shape, low=0.0, high=1.0):
    return np.random.default_rng(2).uniform(low, high, shape).astype("float32")


def floats(*numbers):
    return np.array(numbers, "float32")


def elementwise(size):
    n, c = x = size((5, 37), (1000, 1031))
    for op in ("Relu", "Sigmoid", "Tanh", "Exp", "Erf", "Gelu", "Softplus", "Sin", "Round", "Elu"):
        yield case(op, f"y = {op}(x)", FLOATS if op in ("Relu", "Tanh") else FLOATS[:1], x=x)
    for op in ("Log", "Sqrt", "Asin", "Atanh"):
        yield case(op, f"y = {op}(x)", x=uniform(x, 0.01, 0.99))
    for op in ("Add", "Div", "Max", "Less"):
        yield case(op, f"y = {op}(a, b)", NUMBERS, a=x, b=x)
    yield case("Mul by row", "y = Mul(a, b)", NUMBERS, a=x, b=(c,))
    yield case("Sub by column", "y = Sub(a, b)", NUMBERS, a=x, b=(n, 1))
    yield case("Mod", "y = Mod(a, b)", NUMBERS[2:], a=x, b=x)
    yield case("Pow", "y = Pow(a, b)", a=uniform(x, 0.1, 3), b=x)
    yield case("Xor", "y = Xor(a, b)", ("bool",), a=x, b=x)
    yield case("Where", "y = Where(c, a, b)", MOVED, c=indices(2, x) > 0, a=x, b=x)
    yield case("Cast to float", "y = Cast<to = 1>(x)", NUMBERS[1:], x=x)
    for name, number in (("float16", 10), ("int64", 7), ("int8", 3)):
        yield case(f"Cast to {name}", f"y = Cast<to = {number}>(x)", x=x)
    scale, zero = np.float32(0.03), np.uint8(120)
    yield case("QuantizeLinear", "y = QuantizeLinear(x, S, Z)", x=x, S=scale, Z=zero)
    yield case(
        "DequantizeLinear", "y = DequantizeLinear(x, S, Z)", ("uint8",), x=x, S=scale, Z=zero
    )
    yield case("DynamicQuantizeLinear", "y, s, z = DynamicQuantizeLinear(x)", x=x)


def reductions(size):
    x = size((3, 5, 37), (61, 130, 131))
    for where, axis in (("inner", 2), ("middle", 1), ("outer", 0)):
        yield case(f"ReduceSum {where}", "y = ReduceSum(x, A)", NUMBERS[:3], x=x, A=[axis])
        yield case(f"ReduceMax {where}", "y = ReduceMax(x, A)", MOVED, x=x, A=[axis])
        yield case(f"ArgMax {where}", f"y = ArgMax<axis = {axis}>(x)", MOVED[::2], x=x)
        yield case(f"Softmax {where}", f"y = Softmax<axis = {axis}>(x)", x=x)
        yield case(f"CumSum {where}", "y = CumSum(x, A)", MOVED[:2], x=x, A=axis)
        yield case(f"TopK {where}", f"y, i = TopK<axis = {axis}>(x, K)", x=x, K=[3])
    for op in ("ReduceMean", "ReduceMin", "ReduceL2", "ReduceLogSumExp"):
        yield case(f"{op} all", f"y = {op}(x)", x=x)
    yield case("LogSoftmax", "y = LogSoftmax(x)", x=x)
    yield case("ReduceSum of triples", "y = ReduceSum(x, A)", x=size((9, 3), (300_000, 3)), A=[1])


def normalisation(size):
    x = size((1, 8, 5, 7), (2, 64, 90, 91))
    c, last, positive = x[1:2], x[-1:], uniform(x[1], 0.5, 2)
    yield case("LayerNorm", "y = LayerNormalization(x, G, B)", FLOATS, x=x, G=last, B=last)
    yield case("InstanceNorm", "y = InstanceNormalization(x, G, B)", x=x, G=c, B=c)
    yield case("GroupNorm", "y = GroupNormalization<num_groups = 4>(x, G, B)", x=x, G=c, B=c)
    yield case("BatchNorm", "y = BatchNormalization(x, G, B, M, V)", x=x, G=c, B=c, M=c, V=positive)
    yield case("LRN", "y = LRN<size = 5>(x)", x=x)
    yield case("LpNormalization", "y = LpNormalization<axis = 1>(x)", x=x)


def movement(size):
    x, image = size((3, 5, 37), (61, 130, 131)), size((1, 8, 4, 6), (1, 64, 120, 130))
    for order in ([0, 2, 1], [1, 0, 2], [2, 1, 0]):
        yield case(f"Transpose {order}", f"y = Transpose<perm = {order}>(x)", NUMBERS, x=x)
    pixels = size((1, 5, 7, 3), (1, 480, 640, 3))
    yield case("Transpose to planes", "y = Transpose<perm = [0, 3, 1, 2]>(x)", MOVED, x=pixels)
    for where, axis in (("inner", 2), ("outer", 0)):
        yield case(f"Concat {where}", f"y = Concat<axis = {axis}>(a, b)", MOVED, a=x, b=x)
        yield case(f"Split {where}", f"y, z = Split<axis = {axis}, num_outputs = 2>(x)", x=x)
        for step in (1, 2):
            bounds = {"B": [1], "E": [-1], "A": [axis], "S": [step]}
            yield case(f"Slice {where} by {step}", "y = Slice(x, B, E, A, S)", MOVED, x=x, **bounds)
    for mode in ("constant", "reflect"):
        node = f'y = Pad<mode = "{mode}">(x, P)'
        yield case(f"Pad {mode}", node, MOVED, x=x, P=[0, 1, 2, 0, 1, 2])
    yield case("Tile", "y = Tile(x, R)", MOVED, x=x, R=[1, 2, 2])
    yield case("Expand", "y = Expand(x, S)", MOVED, x=(x[0], 1, x[2]), S=list(x))
    yield case("Reshape", "y = Reshape(x, S)", MOVED, x=x, S=[-1])
    yield case("Trilu", "y = Trilu(x)", x=x)
    yield case("DepthToSpace", "y = DepthToSpace<blocksize = 2>(x)", x=image)
    yield case("SpaceToDepth", "y = SpaceToDepth<blocksize = 2>(x)", x=image)


def indexing(size):
    rows, columns = x = size((9, 37), (2000, 515))
    for where, axis in (("outer", 0), ("inner", 1)):
        some, each = indices(x[axis], x[axis]), indices(x[axis], x)
        yield case(f"Gather {where}", f"y = Gather<axis = {axis}>(x, i)", MOVED, x=x, i=some)
        yield case(
            f"GatherElements {where}", f"y = GatherElements<axis = {axis}>(x, i)", x=x, i=each
        )
        node = f'y = ScatterElements<axis = {axis}, reduction = "add">(x, i, u)'
        yield case(f"ScatterElements {where}", node, x=x, i=each, u=x)
        node = f"y = Compress<axis = {axis}>(x, c)"
        yield case(f"Compress {where}", node, x=x, c=some % 2 == 0)
    half = np.arange(0, rows, 2)[:, None]
    yield case("GatherND", "y = GatherND(x, i)", x=x, i=indices(min(x), (rows * 50, 2)))
    yield case("ScatterND", "y = ScatterND(x, i, u)", MOVED, x=x, i=half, u=(len(half), columns))
    yield case("OneHot", "y = OneHot(i, D, V)", i=indices(columns, rows), D=columns, V=floats(0, 1))
    for name, odds in (("dense", 2), ("sparse", 200)):
        yield case(f"NonZero {name}", "y = NonZero(x)", x=indices(odds, x) == 0)
    count = size(40, 200_000)
    yield case("Unique", "y, i, j, n = Unique(x)", MOVED[:2], x=(count,))
    yield case("TopK of many", "y, i = TopK(x, K)", MOVED[:2], x=(1, count), K=[size(5, 100)])
    yield case("TopK of all", "y, i = TopK(x, K)", x=(1, count), K=[count])


def products(size):
    m, k, n = size((3, 17, 21), (300, 500, 700))
    yield case("MatMul", "y = MatMul(a, b)", NUMBERS[:3], a=(m, k), b=(k, n))
    yield case("MatMul by weights", "y = MatMul(a, B)", FLOATS, a=(m, k), B=(k, n))
    yield case("MatMul of a row", "y = MatMul(a, b)", a=(1, k), b=(k, n))
    yield case("MatMul by a column", "y = MatMul(a, b)", a=(n, k), b=(k,))
    yield case("MatMul batched", "y = MatMul(a, b)", a=(n, 9, 20), b=(n, 20, 11))
    yield case("Gemm", "y = Gemm<transA = 1, transB = 1>(a, b, c)", a=(k, m), b=(n, k), c=(n,))
    yield case("MatMulInteger", "y = MatMulInteger(a, b)", ("uint8",), a=(m, k), b=(k, n))
    yield case(
        "MatMulInteger by weights", "y = MatMulInteger(a, B)", ("uint8",), a=(m, k), B=(k, n)
    )
    heads = size((1, 2, 5, 8), (2, 8, 130, 64))
    yield case(
        "Einsum of heads", 'y = Einsum<equation = "bhid,bhjd->bhij">(a, b)', a=heads, b=heads
    )
    yield case("Einsum of rows", 'y = Einsum<equation = "ij,ij->i">(a, b)', a=(n, k), b=(n, k))
    yield case("Einsum outer", 'y = Einsum<equation = "i,j->ij">(a, b)', a=(n,), b=(k,))
    yield case("Det", "y = Det(x)", x=size((2, 3, 3), (2000, 6, 6)))


def windows(size):
    c, side = size((8, 6), (64, 75))
    x, volume, line = (1, c, side, side), (1, c // 2, *[size(4, 20)] * 3), (1, c, side**2)
    same = "pads = [1, 1, 1, 1]"
    yield case("Conv 3x3", f"y = Conv<{same}>(x, W)", FLOATS, x=x, W=(c, c, 3, 3))
    yield case("Conv 1x1", "y = Conv(x, W)", x=x, W=(c, c, 1, 1))
    yield case("Conv strided", "y = Conv<strides = [2, 2]>(x, W)", x=x, W=(c, c, 3, 3))
    yield case("Conv depthwise", f"y = Conv<group = {c}, {same}>(x, W)", x=x, W=(c, 1, 3, 3))
    yield case("Conv grouped", f"y = Conv<group = {c // 4}, {same}>(x, W)", x=x, W=(c, 4, 3, 3))
    yield case("Conv of a plane", "y = Conv(x, W)", x=(1, 1, 8 * side, 8 * side), W=(1, 1, 5, 5))
    yield case("Conv by fed weights", "y = Conv(x, w)", x=x, w=(c, c, 3, 3))
    yield case("Conv 1-D", "y = Conv(x, W)", x=line, W=(c, c, 5))
    yield case("Conv 3-D", "y = Conv(x, W)", x=volume, W=(c, c // 2, 3, 3, 3))
    yield case("ConvInteger", "y = ConvInteger(x, W)", ("uint8",), x=x, W=(c, c, 3, 3))
    yield case("ConvTranspose", "y = ConvTranspose<strides = [2, 2]>(x, W)", x=x, W=(c, c, 4, 4))
    pool = f"<kernel_shape = [3, 3], strides = [2, 2], {same}>(x)"
    yield case("MaxPool", f"y = MaxPool{pool}", ("float32", "uint8"), x=x)
    yield case("MaxPool with indices", f"y, i = MaxPool{pool}", x=x)
    yield case("AveragePool", f"y = AveragePool{pool}", x=x)
    yield case("MaxPool 3-D", "y = MaxPool<kernel_shape = [2, 2, 2]>(x)", x=volume)
    yield case("GlobalAveragePool", "y = GlobalAveragePool(x)", x=x)


def images(size):
    c, side, boxes = size((3, 6, 4), (32, 75, 200))
    x = (1, c, side, side)
    for mode in ("nearest", "linear", "cubic"):
        for name, scale in (("up", 2), ("down", 0.5)):
            node, scales = f'y = Resize<mode = "{mode}">(x, "", S)', floats(1, 1, scale, scale)
            dtypes = ("float32", "uint8") if mode == "nearest" else ("float32",)
            yield case(f"Resize {mode} {name}", node, dtypes, x=x, S=scales)
        grid = uniform((1, side, side, 2), -1.1, 1.1)
        yield case(f"GridSample {mode}", f'y = GridSample<mode = "{mode}">(x, g)', x=x, g=grid)

    def corners(count):
        low, extent = np.split(uniform((count, 4), 1, side / 2), 2, 1)
        return np.hstack([low, low + extent])

    node = "y = RoiAlign<output_height = 7, output_width = 7, sampling_ratio = 2>(x, r, i)"
    yield case("RoiAlign", node, x=x, r=corners(boxes), i=np.zeros(boxes, "int64"))
    node, limits = "y = NonMaxSuppression(b, s, M, O, S)", {"O": floats(0.5), "S": floats(0.3)}
    found = {"b": corners(10 * boxes)[None], "s": uniform((1, c, 10 * boxes))}
    yield case("NonMaxSuppression", node, **found, M=[100], **limits)


def signals(size):
    for length in size((16, 12), (1024, 400)):
        count = size(2, 200)
        yield case(f"DFT real {length}", "y = DFT<onesided = 1>(x)", x=(count, length, 1))
        yield case(f"DFT complex {length}", "y = DFT(x)", x=(count, length, 2))
        window = np.hanning(length).astype("float32")
        x = (1, count * length, 1)
        yield case(f"STFT {length}", "y = STFT(x, S, W)", x=x, S=length // 4, W=window)
    yield case("DFT long", "y = DFT(x)", x=(1, size(64, 2**16), 2))


def recurrent(size):
    steps, features, hidden = size((3, 5, 8), (100, 128, 192))
    for op, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        w, r = (uniform((1, gates * hidden, n), -0.1, 0.1) for n in (features, hidden))
        for batch in (1, 16):
            node, x = f"y = {op}<hidden_size = {hidden}>(x, W, R)", (steps, batch, features)
            yield case(f"{op} of {batch}", node, x=x, W=w, R=r)


def classical(size):
    rows, features = x = size((1, 10), (5000, 40))

    def numbers(count):
        return uniform(count, -1).tolist()

    def ml(op, attributes, outputs="y"):
        return case(op, f"{outputs} = ai.onnx.ml.{op}<{attributes}>(x)", x=x)

    linear = f"coefficients = {numbers(5 * features)}, intercepts = {numbers(5)}"
    vectors = f"support_vectors = {numbers(50 * features)}, coefficients = {numbers(50)}"
    kernel = 'kernel_type = "RBF", kernel_params = [0.02, 0.0, 3.0], rho = [0.1]'
    yield ml("Scaler", f"offset = {numbers(features)}, scale = {numbers(features)}")
    yield ml("Normalizer", 'norm = "L2"')
    yield ml("Binarizer", "threshold = 0.5")
    yield ml("Imputer", "imputed_value_floats = [1.0], replaced_value_float = 0.0")
    yield ml("LinearRegressor", f"{linear}, targets = 5")
    labels = 'classlabels_ints = [0, 1, 2, 3, 4], post_transform = "SOFTMAX"'
    yield ml("LinearClassifier", f"{linear}, {labels}", "y, p")
    yield ml("SVMRegressor", f"{vectors}, {kernel}, n_supports = 50")
    keys, codes = list(range(0, 200, 2)), indices(200, (rows, features))
    node = f"y = ai.onnx.ml.LabelEncoder<keys_int64s = {keys}, values_int64s = {keys[::-1]}>(x)"
    yield case("LabelEncoder", node, x=codes)
    node = f"y = ai.onnx.ml.OneHotEncoder<cats_int64s = {keys}>(x)"
    yield case("OneHotEncoder", node, x=codes[:, :2].copy())


FAMILIES = (
    elementwise,
    reductions,
    normalisation,
    movement,
    indexing,
    products,
    windows,
    images,
    signals,
    recurrent,
    classical,
)
