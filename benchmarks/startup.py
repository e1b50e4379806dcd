"""`python -m benchmarks.startup [NAME...]`: a new process's time and memory to a result."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from benchmarks import workloads

_STARTS = {
    "castiron": "import castiron; castiron.compile(path).run(feed)",
    "onnxruntime": "import onnxruntime; onnxruntime.InferenceSession(path).run(None, feed)",
}
_PROGRAM = """
import sys, time, numpy
path, feed = sys.argv[1], dict(numpy.load(sys.argv[2]))
start = time.perf_counter()
{}
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(f"{{time.perf_counter() - start:.2f}} s, {{int(peak.split()[1]) // 1024}} MB")
"""


def first_result(engine, path, cache):
    command = [
        sys.executable,
        "-c",
        _PROGRAM.format(_STARTS[engine]),
        path,
        path.with_name("inputs.npz"),
    ]
    environment = os.environ | {"CASTIRON_CACHE_DIR": cache, "ORT_DISABLE_TELEMETRY": "1"}
    return subprocess.check_output(
        command, env=environment, stderr=subprocess.DEVNULL, text=True
    ).strip()


@click.command()
@click.argument("names", nargs=-1)
@click.option("--folder", type=click.Path(path_type=Path), default=workloads.DEFAULT_FOLDER)
def main(names, folder):
    click.echo("| model | file | empty cache | warm cache | ONNX Runtime |\n|---|--:|--:|--:|--:|")
    for name in names or workloads.RECIPES:
        path, _ = workloads.prepare(name, folder)
        with tempfile.TemporaryDirectory() as cache:
            results = [
                first_result(x, path, cache) for x in ("castiron", "castiron", "onnxruntime")
            ]
        click.echo(f"| {name} | {path.stat().st_size / 2**20:.0f} MB | {' | '.join(results)} |")


if __name__ == "__main__":
    main()
