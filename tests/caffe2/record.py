"""Writes `arguments.tar.xz`: one-operator nets and small programs, with Caffe2's own results.

It needs Caffe2, which last shipped for Python 3.9:

    pip install torch==1.10.2 "numpy<1.24" "protobuf<3.21" future six
    python tests/caffe2/record.py
"""

import io
import json
import tarfile
from collections import Counter
from pathlib import Path

import numpy as np
from caffe2.proto import caffe2_pb2
from caffe2.python import core, workspace

random = np.random.default_rng(0)
CASES, COUNTS = {}, Counter()


def f(*shape):
    return np.asarray(random.standard_normal(shape), "float32")


def i32(*values):
    return np.array(values, "int32")


def i64(*values):
    return np.array(values, "int64")


def op(kind, inputs, outputs, **arguments):
    return core.CreateOperator(kind, inputs.split(), outputs.split(), **arguments)


def net(*operators):
    return caffe2_pb2.NetDef(name=f"net{random.integers(2**30)}", op=operators)


def program(name, operators, outputs, feed, init=(), atol=1e-5):
    predict, init = net(*operators), net(*init)
    predict.external_input.extend([*feed, *(each.output[0] for each in init.op)])
    predict.external_output.extend(outputs.split())
    workspace.ResetWorkspace()
    workspace.RunNetOnce(init)
    for blob, value in feed.items():
        workspace.FeedBlob(blob, value)
    workspace.RunNetOnce(predict)
    expected = {blob: workspace.FetchBlob(blob) for blob in outputs.split()}
    COUNTS[name] += 1
    CASES[f"{name}_{COUNTS[name]}"] = {
        "predict_net.pb": predict.SerializeToString(),
        "init_net.pb": init.SerializeToString(),
        "inputs.npz": arrays(feed),
        "expected.npz": arrays(expected),
        "case.json": json.dumps({"rtol": 1e-4, "atol": atol}).encode(),
    }


def arrays(values):
    np.savez(file := io.BytesIO(), **values)
    return file.getvalue()


def case(kind, *inputs, outputs=1, **arguments):
    feed = {f"x{i}": x for i, x in enumerate(inputs)}
    names = " ".join(f"y{i}" for i in range(outputs))
    program(kind, [op(kind, " ".join(feed), names, **arguments)], names, feed)


def windows():
    image = f(2, 4, 7, 6)
    case("Conv", image, f(3, 4, 3, 2), kernels=[3, 2], dilation_h=2, dilation_w=1, pad=1)
    case("Conv", image, f(3, 4, 4, 4), kernel=4, stride=3, legacy_pad=2)
    case("Conv", f(1, 2, 8, 12), f(3, 2, 1, 1), kernel=1, stride=4, legacy_pad=2)
    case("Conv", image, f(4, 3, 3, 3), f(4), kernel=3, group=2, order="NHWC", pads=[0, 1, 2, 0])
    case("Conv", f(2, 4, 9), f(3, 4, 3), f(3), kernels=[3], strides=[2], pads=[1, 2])
    case("Conv", f(1, 2, 4, 4, 4), f(3, 2, 2, 2, 2), kernels=[2] * 3, use_cudnn=1)
    case("Conv", f(0, 4, 5, 5), f(3, 4, 3, 3), f(3), kernel=3)
    case("ConvTranspose", image, f(4, 3, 3, 3), f(6), kernel=3, group=2, stride=2, pad=1)
    case("ConvTranspose", image, f(4, 2, 3, 2), kernels=[3, 2], strides=[3, 2], adjs=[2, 1])
    case("ConvTranspose", image, f(4, 2, 3, 3), kernel=3, stride=2, adj_h=1, adj_w=0)
    case("ConvTranspose", image, f(4, 2, 3, 3), kernel=3, pad_t=1, pad_l=0, pad_b=2, pad_r=1)
    case("ConvTranspose", image, f(4, 2, 3, 3), kernel=3, stride=2, legacy_pad=2)
    case("ConvTranspose", image, f(6, 2, 2, 3), f(6), kernel=2, group=2, order="NHWC")
    for pool in ("MaxPool", "AveragePool"):
        case(pool, image, kernel=3, stride=2, legacy_pad=1)
        case(pool, image, kernel=3, stride=2, legacy_pad=2)
        case(pool, image, kernel=3, stride=2, legacy_pad=3, pad=1, order="NHWC")
        case(pool, image, kernel=2, stride=2, legacy_pad=3, pad=1)
        case(pool, image, kernels=[3, 2], strides=[1, 2], pads=[1, 0, 2, 1])
        case(pool, f(2, 3, 9), kernels=[2], strides=[2])
        case(pool, f(2, 3, 4, 4, 4), global_pooling=1)
    case("AveragePool", image, kernel=3, stride=2, legacy_pad=3, pad=1, count_include_pad=1)
    case("AveragePool", image, kernel=3, stride=2, legacy_pad=2, count_include_pad=1)
    case("PadImage", image, pad=1, value=2.5)
    case("PadImage", image, pads=[1, 0, 2, 3], mode="edge", order="NHWC")
    case("ResizeNearest", image, height_scale=1.7, width_scale=0.6)
    case("ResizeNearest", image, height_scale=2.0, width_scale=1.5, order="NHWC")
    case("ResizeNearest", image, np.array([2, 1.5], "float32"))
    case("ChannelShuffle", image, group=3, order="NHWC")


def layers():
    x = f(2, 3, 4)
    case("SpatialBN", x, f(3), f(3), f(3), f(3) ** 2, is_test=1, momentum=0.5)
    case("InstanceNorm", f(2, 3, 4, 5), f(5), f(5), order="NHWC", epsilon=0.1)
    case("LRN", f(2, 3, 4, 5), size=3, alpha=0.3, beta=0.6, order="NHWC")
    case("LayerNorm", x, outputs=3, axis=-1, epsilon=0.1)
    case("LayerNorm", x, f(3, 4), f(3, 4), outputs=3, elementwise_affine=1)
    case("RMSNorm", x, f(4), f(4), outputs=2, axis=2)
    for axis in (0, 2, -1):
        case("Softmax", x, axis=axis)
    case("PRelu", f(2, 3, 4, 5), f(5), order="NHWC")
    case("PRelu", x, f(1))
    case("FC", x, f(5, 4), f(5), axis=-1)
    case("FC", f(0, 4), f(5, 4), f(5))
    case("FCTransposed", x, f(2, 2, 5), f(5), axis=2, axis_w=2)
    case("MatMul", f(4, 3), f(5, 4), trans_a=1, trans_b=1)
    case("MatMul", x, f(2, 2, 5), axis_a=2, axis_b=2)
    case("BatchMatMul", x, f(2, 3, 5), trans_a=1)
    case("BatchMatMul", x, f(5, 1, 6, 4), trans_b=1, broadcast=1)
    case("BatchMatMul", f(3), x, broadcast=1)
    case("BatchMatMul", x, f(4), broadcast=1)
    case("BatchMatMul", f(4), f(4), broadcast=1)
    case("DotProduct", f(5), f(5))
    case("DotProduct", x, f(2, 3, 4))
    case("ElementwiseLinear", x, f(4), f(4), axis=2)
    case("ElementwiseLinear", x, f(12), f(12))


def elementwise():
    x = f(2, 3, 4, 5)
    case("Add", x, f(1, 1, 1, 1, 1), broadcast=1)
    case("Add", x, f(1), broadcast=1, axis=1)
    case("Sub", x, f(3, 1), broadcast=1, axis=1)
    case("Mul", x, f(3), broadcast=1, axis_str="C")
    case("Mul", x, f(5), broadcast=1, axis_str="C", order="NHWC")
    case("Div", f(3, 1), f(2, 1, 4))
    case("Pow", abs(x), f(3), broadcast=1, axis=1)
    case("Pow", x, exponent=3.0)
    for name in ("EQ", "NE", "LT", "LE", "GT", "GE"):
        case(name, i32(1, 2, 3, 2).reshape(2, 2), i32(2, 3), broadcast=1, axis=0)
    case("Xor", f(2, 3) > 0, f(3) > 0, broadcast=1)
    for name in ("Sin", "Cos", "Softsign", "LeakyRelu", "Elu", "Logit", "FloatToHalf"):
        case(name, f(17))
    case("Clip", f(9), min=0.1)
    case("Mod", i64(-7, 7, 0, -3), divisor=3, sign_follow_divisor=1)
    case("Mod", i32(-7, 7, 0, -3), divisor=-3, sign_follow_divisor=1)
    for to in ("int64", "Bool", "DOUBLE", 6, 9):
        case("Cast", np.array([0, 1.7, 100.2], "float32"), to=to)
    case("Bucketize", np.array([1, 2, 2.5, 9], "float32"), boundaries=[1.0, 2.0, 2.0, 3.0])
    case("BatchBoxCox", x[0], f(20), f(20))


def shapes():
    x = f(2, 3, 4, 6)
    case("Concat", x, f(2, 3, 4, 1), outputs=2, order="NHWC")
    case("Concat", x, x + 1, outputs=2, axis=-1, add_axis=1)
    case("Concat", f(0, 2), f(3, 2), outputs=2, axis=-2)
    case("Split", x, outputs=3, order="NHWC")
    case("Split", x, outputs=3, axis=1, add_axis=1)
    case("Split", x, i32(1, 0, 5), outputs=3, axis=-1)
    case("Reshape", x, i32(0, -1, 2), outputs=2)
    case("Reshape", f(0, 4), outputs=2, shape=[-1, 2])
    case("Flatten", x, axis=4)
    case("FlattenToVec", x)
    case("ExpandDims", f(2, 3), dims=[3, 0])
    case("Squeeze", f(1, 3, 1), dims=[2, 0])
    case("Shape", x, axes=[3, 1])
    case("NHWC2NCHW", x)
    case("NCHW2NHWC", f(2, 3, 4))
    case("Tile", f(2, 3), i32(2), i32(1))
    case("Tile", f(2, 3), tiles=3, axis=-2)
    case("Slice", x, i32(0, 0, -4, 0), i32(-1, -1, -2, -1))
    case("Slice", x, starts=[0, 1], ends=[-1, 99])
    case("Slice", x, starts=[0, 2, 0, 0], ends=[-1, 2, -1, -1])


def reductions():
    x = f(2, 3, 4)
    for name in ("ReduceMean", "ReduceMax", "ReduceL1", "ReduceL2"):
        case(name, x, axes=[-1, 0], keepdims=0)
    case("ReduceMin", x)
    for name in ("ReduceBackSum", "ReduceBackMean"):
        case(name, x, num_reduce_dim=2)
        case(name, x, num_reduce_dim=3)
        case(name, x, i32(1, 4, 2, 3, 1, 4))
    case("LpNorm", x, p=1, average=1)
    case("LpNorm", x, average=1)
    case("AveragedLoss", f(0))
    case("ArgMin", x, axis=0, keepdims=0)
    case("ArgMax", x.round())
    case("TopK", x.round(), outputs=3, k=2)
    case("TopK", x, outputs=3, k=2, axis=1)
    case("TopK", x, i64(3), outputs=2)
    for option in ("log_D_trick", "unjoined_lr_loss"):
        case("SigmoidCrossEntropyWithLogits", x, (f(2, 3, 4) > 0).astype("f4"), **{option: 1})


def indexing():
    x = f(4, 3, 2)
    case("Gather", x, i32(2, 0, 1, 1).reshape(2, 2), axis=1)
    case("Gather", x, i64(-1, 0))
    case("Gather", x, i64())
    case("BatchGather", x, random.integers(0, 3, (4, 5)), match_outer=1)
    case("LengthsSum", x, i32(0, 3, 0, 1, 0))
    case("LengthsRangeFill", i32(0, 0, 3, 0, 1, 0))
    case("LengthsRangeFill", i32())
    case("GatherRanges", i64(5, 6, 7, 8), i64(3, 1, 0, 0, 1, 3, 0, 2).reshape(2, 2, 2), outputs=2)
    case("SparseToDense", i32(3, 0, 3, 1), x)
    case("SparseToDense", i64(3, 0, 3, 1), x, output_first_dim=6)
    masked = {"mask": [7, 2**40, 3], "return_presence_mask": 1, "outputs": 2}
    case("SparseToDenseMask", i64(3, 9, 2**40, 3), x, f(3, 2), **masked)
    case("SparseToDenseMask", i64(3, 9, 7, 3), f(4), f(), i32(1, 0, 3), **masked)
    case("BatchSparseToDense", i64(2, 0, 1), i64(3, 0, 1), f(3), f(3, 5))
    case("BatchOneHot", i64(1, 5, 2, 6).reshape(2, 2), i32(0, 3), i64(6, 5, 6))
    case("SparseLengthsSum", x, i32(3, 3, 0), i32(2, 0, 1))
    case("SparseLengthsSum", f(5), i64(), i32(0, 0))
    case("SparseLengthsSum", f(5, 3), i64(), i32())
    case("SparseLengthsWeightedSum", f(5, 17).astype("f2"), f(3), i64(4, 0, 1), i32(1, 2))
    uneven = random.integers(0, 5, 40), i32(*[0] * 9, 37, 0, 1, 2)
    case("SparseLengthsWeightedSum", f(5, 17), f(40), *uneven)
    for bits in (4, 8):
        program(
            f"Fused{bits}Bit",
            [op(f"SparseLengthsWeightedSumFused{bits}BitRowwise", "table w i n", "y")],
            "y",
            {"table": fused(bits, f(5, 34)), "w": f(40), "i": uneven[0], "n": uneven[1]},
            atol=1e-4,
        )


def fused(bits, table):
    workspace.FeedBlob("table", table)
    workspace.RunOperatorOnce(op(f"FloatToFused{bits}BitRowwiseQuantized", "table", "codes"))
    return workspace.FetchBlob("codes")


def fills():
    case("ConstantFill", f(2, 3), extra_shape=[2], value=1.5)
    case("ConstantFill", i64(2, 0), input_as_shape=1, extra_shape=[3])
    case("ConstantFill", shape=[2], value=2**40 + 1)
    case("ConstantFill", shape=[2], value=True, dtype=5)
    case("ConstantFill", shape=[], value=0.25, dtype=13)
    case("ConstantFill", f(3), f(1))
    case("GivenTensorFill", f(2), values=[1.0, 2.0])
    case("GivenTensorFill", shape=[2], values=[1, 2], dtype=10)
    case("GivenTensorBoolFill", shape=[2], values=[True, False])
    case("GivenTensorDoubleFill", shape=[2], values=[0.5, 2.0])
    bounded = [op("UniformFill", "shape low high", "u", input_as_shape=1), op("Floor", "u", "y")]
    edges = {"low": np.array(2, "f4"), "high": np.array(2.9, "f4")}
    program("UniformFill", bounded, "y", {"shape": i64(3, 4), **edges})


def quantised():
    def scaled(scale, zero):
        return {"Y_scale": scale, "Y_zero_point": zero}

    def int8(kind, x, filters=None, result=(0.05, 100), **arguments):
        init, names = [], "q q" if kind in ("Sum", "Add", "AddRelu") else "q"
        if filters:
            codes = random.integers(0, 256, filters, "uint8").tobytes()
            sums = random.integers(-999, 999, filters[0]).tolist()
            names = "q w b"
            init = [
                op(
                    "Int8GivenTensorFill",
                    "",
                    "w",
                    shape=filters,
                    values=codes,
                    **scaled(0.004, 117),
                ),
                op(
                    "Int8GivenIntTensorFill",
                    "",
                    "b",
                    shape=filters[:1],
                    values=sums,
                    **scaled(0.03 * 0.004, 0),
                ),
            ]
        operators = [
            op("Int8Quantize", "x", "q", **scaled(0.03, 120)),
            op(f"Int8{kind}", names, "r", order="NHWC", **scaled(*result), **arguments),
            op("Int8Dequantize", "r", "y"),
        ]
        program(f"Int8{kind}", operators, "y", {"x": x}, init, atol=1.01 * result[0])

    image = f(2, 5, 6, 4)
    int8("Conv", image, [3, 3, 2, 4], kernels=[3, 2], stride=2, pads=[1, 0, 2, 1])
    int8("Conv", image, [4, 3, 3, 1], kernel=3, group=4, dilation=2, pad=2)
    int8("ConvRelu", image, [6, 3, 3, 2], kernel=3, group=2, legacy_pad=2)
    int8("FC", f(3, 2, 2, 4), [5, 16])
    int8("MaxPool", image, result=(0.03, 120), kernel=3, stride=2, pad=1)
    int8("MaxPoolRelu", image, result=(0.03, 120), kernel=2, stride=2)
    int8("AveragePool", image, global_pooling=1)
    int8("AveragePool", image, kernel=3, pad=1)
    for kind in ("Sum", "Add", "AddRelu"):
        int8(kind, image)
    int8("Softmax", f(3, 7), result=(1 / 256, 0))


def control():
    yes, no, x = np.array(True), np.array(False), f(2, 3)
    relu = net(op("Relu", "x", "y"))
    flat = net(op("FlattenToVec", "x", "y"))
    for flag in (yes, no):
        feed = {"x": x, "c": flag}
        program("If", [op("Tanh", "x", "y"), op("If", "c", "y", then_net=relu)], "y", feed)
        ranks = op("If", "c", "y", then_net=relu, else_net=flat)
        program("If", [ranks], "y", feed)
        program("If", [ranks, op("ReduceSum", "y", "z", keepdims=0)], "z", feed)
        inner = op(
            "If", "d", "x", then_net=net(op("Concat", "x x", "t i", axis=0), op("Copy", "t", "x"))
        )
        nested = [op("Not", "c", "d"), op("If", "c", "x", then_net=relu, else_net=net(inner))]
        program("If", nested, "x", feed)

    def loop(*body, counter="i"):
        count = op("Add", f"{counter} one", counter)
        test = net(op("LT", f"{counter} n", f"go{counter}"))
        return [
            op("ConstantFill", "n", counter, value=0, dtype=2),
            op("LT", f"{counter} n", f"go{counter}"),
            op("While", f"go{counter}", "", loop_net=net(*body, count), cond_net=test),
        ]

    one = [op("ConstantFill", "", "one", shape=[], value=1, dtype=2)]
    grow = op("Concat", "y x", "t sizes", axis=0), op("Copy", "t", "y")
    for count in (0, 1, 3):
        feed = {"x": x, "n": np.array(count, "int32")}
        program("While", [op("Copy", "x", "y"), *loop(*grow)], "y", feed, one)
        program("While", loop(*loop(op("Tanh", "x", "x"), counter="j")), "x i", feed, one)
        program("While", loop(op("FlattenToVec", "x", "t"), op("Sin", "t", "x")), "x", feed, one)
    halve = net(op("Scale", "x", "x", scale=0.5), op("GT", "x limit", "c"))
    feed = {"x": np.array(9, "f4"), "limit": np.array(1, "f4"), "c": yes}
    program("While", [op("While", "c", "x", loop_net=halve)], "x", feed)


if __name__ == "__main__":
    for family in (
        windows,
        layers,
        elementwise,
        shapes,
        reductions,
        indexing,
        fills,
        quantised,
        control,
    ):
        family()
    with tarfile.open(Path(__file__).with_name("arguments.tar.xz"), "w:xz") as archive:
        for name, files in CASES.items():
            for file, content in files.items():
                member = tarfile.TarInfo(f"{name}/{file}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
