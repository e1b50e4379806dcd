"""Makes bundles, links them with C programs, and runs those, under an emulator if need be."""

import io
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from onnx import helper
from requirements_of_tests import require

from castiron.api.model import open_source
from castiron.base.artifact import Variant
from castiron.base.cpu import host_can_run, host_cpu
from castiron.bundles.compiling import compile_bundle
from castiron.bundles.files import write_bundle

SERVE = Path(__file__).with_name("bundles") / "serve.c"
STRICT = ("-Wall", "-Wextra", "-pedantic", "-Werror")


def tool(name, package=None):
    require(shutil.which(name), f"{name} (Debian's {package or name})")
    return name


def architecture(cpu):
    return cpu.triple.partition("-")[0]


def compiler_for(cpu):
    if cpu.triple == host_cpu().triple:
        return tool("cc", "gcc")
    machine = architecture(cpu)
    return tool(f"{machine}-linux-gnu-gcc", f"gcc-{machine.replace('_', '-')}-linux-gnu")


def emulator(cpu, model="max"):
    """The start of a command that runs a program for `cpu`'s architecture on one of qemu's CPUs."""
    machine = architecture(cpu)
    libraries = [] if cpu.triple == host_cpu().triple else ["-L", f"/usr/{machine}-linux-gnu"]
    return [tool(f"qemu-{machine}", "qemu-user"), "-cpu", model, *libraries]


def make_bundle(model, folder, name="net", cpu=None, values=None, **variant):
    made, code = compile_bundle(
        open_source(model), name, Variant(**variant), cpu or host_cpu(), values or {}
    )
    write_bundle(made, code, folder)
    return made


def link(folder, source, *objects, cpu=None):
    """`source` is a path or the text of a C program."""
    if isinstance(source, str):
        (folder / "program.c").write_text(source)
        source = "program.c"
    command = [compiler_for(cpu or host_cpu()), "-std=c99", "-I.", source, *objects]
    subprocess.run([*command, "-lm", "-lpthread", "-o", "program"], cwd=folder, check=True)
    return folder / "program"


class BundleError(Exception):
    pass


class Bundled:
    """A model that runs in a C program."""

    def __init__(self, model, folder, cpu=None, *, launcher=None, **options):
        self.folder, self.threads = Path(tempfile.mkdtemp(dir=folder)), 2
        cpu = cpu or host_cpu()
        if launcher is None:
            launcher = [] if host_can_run(cpu) else emulator(cpu)
        self.launcher, self.bundle = launcher, make_bundle(model, self.folder, cpu=cpu, **options)
        self.program = link(self.folder, SERVE, "net.o", cpu=cpu)

    def run(self, feed, **options):
        (result,) = self.run_all([feed], **options)
        if isinstance(result, BundleError):
            raise result
        return result

    def run_all(self, feeds, *, static=False):
        """On one context. Each result is a dict or a `BundleError`."""
        interface, request = self.bundle.interface, []
        for feed in feeds:
            request.append(b"!")
            for array in (np.asarray(feed[port.name]) for port in interface.inputs):
                dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
                head = np.array([dtype, array.ndim, *array.shape, array.nbytes], "int64")
                request += [head.tobytes(), array.tobytes()]
        command = [*self.launcher, self.program, self.folder / "net.weights.bin", str(self.threads)]
        if static:
            header = (self.folder / "net.h").read_text()
            command += ["static", *re.findall(r'#define \w+ (\d+) /\* "', header)]
        done = subprocess.run(command, input=b"".join(request), capture_output=True, timeout=600)
        assert done.returncode == 0, done.stderr.decode()
        answers = io.BytesIO(done.stdout)

        def number():
            return int.from_bytes(answers.read(8), "little", signed=True)

        def tensor():
            dtype = helper.tensor_dtype_to_np_dtype(number())
            shape = [number() for _ in range(number())]
            return np.frombuffer(answers.read(number()), dtype).reshape(shape)

        return [
            BundleError(answers.read(number()).decode())
            if number()
            else {port.name: tensor() for port in interface.outputs}
            for _ in feeds
        ]
