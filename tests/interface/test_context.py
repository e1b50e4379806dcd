import threading

import numpy as np
import pytest

from castiron import InputError, RunError
from support import compiled

GROWING = """(float[n] past, float[1] new, int64 at) => (float[m] present, float picked) {
    present = Concat<axis = 0>(past, new)
    picked = Gather(present, at)
}"""


@pytest.fixture
def context():
    context = compiled(GROWING).context()
    context["past"], context["new"], context["at"] = np.zeros(0, "float32"), [1], 0
    context.carry("present", to="past")
    return context


def test_a_carry_grows_and_bound_arrays_are_read_again(context):
    context["new"] = new = np.zeros(1, "float32")
    for new[0] in range(300):
        context.run()
    assert context["present"].tolist() == list(range(300))
    context.reset()
    context.run()
    assert context["present"].tolist() == [299]


def test_a_failed_run_leaves_the_state(context):
    context.run()
    context["at"] = 9
    with pytest.raises(RunError):
        context.run()
    context["at"] = 1
    context.trim()
    context.run()
    assert context["present"].tolist() == [1, 1]


def test_a_copy_goes_its_own_way(context):
    context.run()
    twin = context.copy()
    twin["new"] = [5]
    twin.run()
    context.run()
    assert (twin["present"].tolist(), context["present"].tolist()) == ([1, 5], [1, 1])


def test_assigning_restarts_a_carry_and_never_writes_to_it(context):
    context.run()
    context["past"] = start = np.array([7, 8], "float32")
    context.run()
    context.run()
    assert (context["present"].tolist(), start.tolist()) == ([7, 8, 1, 1], [7, 8])


def test_steady_runs_reuse_their_memory():
    context = compiled("(float[n] x) => (y) { y = Neg(x) }").context()
    context["x"] = np.ones(1000, "float32")
    context.carry("y", to="x")
    addresses = set()
    for _ in range(20):
        context.run()
        addresses.add(context["y"].ctypes.data)
    assert len(addresses) == 2 and context["y"][0] == 1


def test_bound_outputs():
    model = compiled("(float[a, b] x) => (y) { y = Transpose(x) }")
    context, x = model.context(), np.arange(4, dtype="float32").reshape(2, 2)
    context[model.inputs[0]], context["y"] = x, (y := np.zeros((2, 2), "float32"))
    context.run()
    assert context["y"] is y and y.tolist() == [[0, 2], [1, 3]]
    context["y"] = x  # In place.
    context.run()
    assert x.tolist() == [[0, 2], [1, 3]]
    context["y"] = np.zeros((1, 4), "float32")
    with pytest.raises(InputError, match=r"shape \[2, 2\], but its bound array has \[1, 4\]"):
        context.run()


def test_an_array_that_would_need_a_copy_is_refused(context):
    with pytest.raises(InputError, match="would need a copy"):
        context["past"] = np.zeros(8, "float32")[::2]


def test_overlapping_use_raises():
    context = compiled("""(int64 n, float x) => (y) {
        y = Loop(n, "", x) <body = g (int64 i, bool c, float a) => (c, b) { b = Neg(a) }>
    }""").context()
    context["n"], context["x"] = 2**62, 1
    errors = []

    def run():
        try:
            context.run(timeout=1)
        except RunError as error:
            errors.append(str(error))

    threads = [threading.Thread(target=run) for _ in range(2)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert "in use" in errors[0] and "timed out" in errors[1]


def test_an_output_that_will_not_share_its_memory_is_refused(context):
    class Guarded:
        def __dlpack__(self, **options):
            raise BufferError("it requires a gradient")

    with pytest.raises(InputError, match=r"output 'picked' cannot be bound.*gradient"):
        context["picked"] = Guarded()
