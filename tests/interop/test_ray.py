import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import manual
import numpy as np
import pytest

import castiron
from castiron.ray import Predictor
from support import assert_same, compiled, parse

X = np.arange(6, dtype="float32").reshape(3, 2)

START = """
import ray
ray.init("local", num_cpus=3, include_dashboard=False, object_store_memory=2**27)
assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
"""
MORE_JOBS = """
import os, pickle

class Witness(Predictor):
    def __call__(self, batch):
        results = super().__call__(batch)
        count = len(results["id"])
        return results | {"pid": [os.getpid()] * count, "threads": [self.model.threads] * count}

def job(rows, model, actors, cpus):
    return rows.map_batches(
        Witness, fn_constructor_args=[model], batch_size=4, num_cpus=cpus,
        compute=ray.data.ActorPoolStrategy(size=actors, max_tasks_in_flight_per_actor=1),
    ).take_all()

ray.data.DataContext.get_current().wait_for_min_actors_s = 200
lists = ray.data.from_items([{"id": i, "x": list(range(1 + i // 6))} for i in range(20)])
found = images, results, job(rows, model, 2, 0.5), job(lists, os.path.abspath("double.onnx"), 1, 3)
with open("found", "wb") as file:
    pickle.dump(found, file)
ray.shutdown()
"""


@pytest.fixture
def offline_ray():
    """The environment for a Ray that keeps to loopback. Its sockets need a short path."""
    with tempfile.TemporaryDirectory() as home:
        # Without this file, Ray asks cloud metadata servers where it is, even with statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        yield os.environ | {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            # On Linux too, this makes 127.0.0.1 the node's address. Otherwise Ray finds one by
            # connecting to a public DNS server, even if it is given 127.0.0.1.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }


def test_jobs_give_the_same_results_as_one_process(beside_the_examples, offline_ray):
    doubling = parse("(int64[n, m] x) => (y) { y = Add(x, x) }")
    Path("double.onnx").write_bytes(doubling.SerializeToString())
    (example,) = manual.blocks_in("ray.md")
    Path("job.py").write_text(START + example.text + MORE_JOBS)
    subprocess.run([sys.executable, "job.py"], env=offline_ray, check=True, timeout=600)

    images, *jobs = pickle.loads(Path("found").read_bytes())
    documented, witnessed, ragged = (sorted(rows, key=lambda row: row["id"]) for rows in jobs)
    expected = castiron.compile("model.onnx").run({"image": images})["probabilities"]
    for rows in (documented, witnessed):
        assert_same(np.stack([row["probabilities"] for row in rows]), expected, 1e-6, 0)
    assert len({row["pid"] for row in witnessed}) == 2
    assert [{row["threads"] for row in rows} for rows in (witnessed, ragged)] == [{1}, {3}]
    assert [list(row["y"]) for row in ragged] == [[*range(0, 2 + i // 6 * 2, 2)] for i in range(20)]


def test_columns_constants_and_outputs():
    model = compiled("(float[n, 2] x, float k) => (y, total) { y = Mul(x, k) total = Neg(k) }")
    options = {"columns": {"x": "a"}, "constants": {"k": 2}}
    for a in (X, X[:0]):
        found = Predictor(model, **options, outputs=["y"])({"id": a[:, 0], "a": a})
        assert list(found) == ["id", "y"]
        assert_same(list(found.values()), [a[:, 0], 2 * a])
    with pytest.raises(castiron.InputError, match=r"'total' has shape \[\]"):
        Predictor(model, **options)({"a": X})
    with pytest.raises(castiron.InputError, match="needs a column 'a'"):
        Predictor(model, **options)({"x": X})
    with pytest.raises(castiron.InputError, match="would overwrite"):
        Predictor(model, **options, outputs="y")({"a": X, "y": X})
    with pytest.raises(castiron.InputError, match="no input 'q'"):
        Predictor(model, columns={"q": "a"})


def test_a_model_with_a_batch_of_one_takes_any_batch():
    predictor = Predictor(parse("(float[1, 2] x) => (y) { y = Neg(x) }"))
    assert_same(predictor({"x": X})["y"], -X)


def test_each_row_gets_its_map():
    model = parse(
        '(float[n, 2] x) => (y) { y = ai.onnx.ml.ZipMap<classlabels_strings=["a", "b"]>(x) }'
    )
    assert Predictor(model)({"x": X[:2]})["y"].tolist() == [{"a": 0, "b": 1}, {"a": 2, "b": 3}]
