"""`python -m benchmarks.packages [NAME...]`: published packages, with and without `castiron exec`.

It needs `benchmarks/requirements.txt`, and the packages:

    pip install rapidocr-onnxruntime==1.4.4 piper-tts==1.8.0 silero-vad==6.3 fastembed==0.10.1

Each program below uses its package in the ordinary way, and returns a job that can be repeated.
"""

import os
import pickle
import re
import subprocess
import sys
import tempfile
import textwrap
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click
import numpy as np

_VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_EMBEDDER = "Xenova/all-MiniLM-L6-v2"
_QUIET = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}
_TOLERANCE = 1e-3
"""Of the largest difference, relative to the largest value. Text and integers must be equal."""


def rapidocr(samples):
    from rapidocr_onnxruntime import RapidOCR

    reader = RapidOCR()

    def job():
        boxes, lines, scores = zip(*reader(samples["page"])[0], strict=True)
        return {"boxes": np.array(boxes, int), "lines": lines, "scores": scores}

    return job


def piper(samples):
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(*(hf_hub_download(_VOICE[0], _VOICE[1] + x) for x in ("", ".json")))
    noiseless = SynthesisConfig(noise_scale=0, noise_w_scale=0)

    def job():
        sentences = voice.synthesize(samples["text"][:300], noiseless)
        return {"wave": np.concatenate([each.audio_float_array for each in sentences])}

    return job


def silero_vad(samples):
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model, wave = load_silero_vad(onnx=True), torch.from_numpy(samples["speech"])

    def job():
        spans = [(x["start"], x["end"]) for x in get_speech_timestamps(wave, model)]
        return {"spans": spans, "probabilities": model.audio_forward(wave[:16000], 16000).numpy()}

    return job


def fastembed(samples, parallel=None):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    source = ModelSource(hf=_EMBEDDER)
    TextEmbedding.add_custom_model(_EMBEDDER, PoolingType.MEAN, True, source, dim=384)
    model = TextEmbedding(_EMBEDDER)
    texts = [samples["text"][7 * i :][: 100 + i] for i in range(256)]
    return lambda: {"vectors": list(model.embed(texts, batch_size=32, parallel=parallel))}


PROGRAMS = {
    "rapidocr": rapidocr,
    "piper": piper,
    "silero_vad": silero_vad,
    "fastembed": fastembed,
    "fastembed_parallel": partial(fastembed, parallel=2),
}


@dataclass
class Outcome:
    results: dict
    first: float
    """Seconds from importing the package to its first result."""
    best: float
    sessions: int
    """How many castiron took over, by its own report, and in how many processes."""
    processes: int


def serve(name, folder, rounds):
    """What a child process does."""
    samples = pickle.loads(Path(folder, "samples").read_bytes())
    marks = [time.perf_counter()]
    job = PROGRAMS[name](samples)
    for _ in range(1 + int(rounds)):
        results = job()
        marks.append(time.perf_counter())
    first, *later = np.diff(marks)
    Path(folder, "outcome").write_bytes(pickle.dumps((results, first, min(later, default=first))))


def measure(name, folder, rounds, *, replaced):
    code = "import sys, benchmarks.packages as p; p.serve(*sys.argv[1:])"
    command = [sys.executable, "-c", code, name, folder, str(rounds)]
    if replaced:
        command = [sys.executable, "-m", "castiron", "exec", "--verbose", "--", *command]
    environment = os.environ | _QUIET | {"CASTIRON_CACHE_DIR": str(Path(folder, name))}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise click.ClickException(f"{name} failed:\n{done.stderr}")
    owners = re.findall(r"castiron: process (\d+) runs", done.stderr)
    if bool(owners) != replaced:
        raise click.ClickException(f"{name} ran on the wrong engine")
    reported = pickle.loads(Path(folder, "outcome").read_bytes())
    return Outcome(*reported, len(owners), len(set(owners)))


def write_samples(folder, *, speech):
    from benchmarks.workloads import samples

    page = np.moveaxis(samples.pages(1, 480, 720, 24)[0], 0, -1)
    made = {"text": samples.TEXT, "page": np.rint((page + 1) * 127.5).astype(np.uint8, order="C")}
    Path(folder, "samples").write_bytes(pickle.dumps(made))
    if speech:
        from scipy import signal

        wave = measure("piper", folder, 0, replaced=False).results["wave"]
        parts = np.array_split(signal.resample_poly(wave, 16000, 22050), 6)
        made["speech"] = np.concatenate([np.pad(x, 8000) for x in parts], dtype=np.float32)
        Path(folder, "samples").write_bytes(pickle.dumps(made))


def difference(ours, theirs):
    largest = 0.0
    for key, value in theirs.items():
        found, expected = np.asarray(ours[key]), np.asarray(value)
        if not expected.size or found.shape != expected.shape:
            return np.inf
        if expected.dtype.kind == "f":
            largest = np.maximum(largest, abs(found - expected).max() / abs(expected).max())
        elif not np.array_equal(found, expected):
            return np.inf
    return largest


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(PROGRAMS)))
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True)
def main(names, rounds):
    names = names or list(PROGRAMS)
    heading = """
        | package | ONNX Runtime | castiron | speed-up | first result: ONNX Runtime, \
empty cache, warm cache | sessions, processes on castiron | difference |
        |---|--:|--:|--:|--:|--:|--:|"""
    click.echo(textwrap.dedent(heading).strip())
    with tempfile.TemporaryDirectory() as folder:
        write_samples(folder, speech="silero_vad" in names)
        for name in names:
            measure(name, folder, 0, replaced=False)  # It may download its model.
            cold = measure(name, folder, 0, replaced=True)
            theirs, ours = (measure(name, folder, rounds, replaced=x) for x in (False, True))
            error = difference(ours.results, theirs.results)
            click.echo(
                f"| {name} | {theirs.best * 1e3:.0f} ms | {ours.best * 1e3:.0f} ms "
                f"| {theirs.best / ours.best:.2f}x "
                f"| {theirs.first:.1f} s, {cold.first:.1f} s, {ours.first:.1f} s "
                f"| {cold.sessions}, {cold.processes} | {error:.0e} |"
            )
            if not error <= _TOLERANCE:
                raise click.ClickException(f"{name} gives other results on castiron")
            if name.endswith("_parallel") and cold.processes < 3:
                raise click.ClickException(f"the workers of {name} did not run on castiron")


if __name__ == "__main__":
    main()
