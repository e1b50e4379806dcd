import json
import shutil
from pathlib import Path

import numpy as np
import transformers
from huggingface_hub import hf_hub_download
from scipy import signal

from benchmarks.workloads import making

_VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_SENTENCE = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˈoʊvɚ ðə dˈɔɡ."  # noqa: RUF001


def _phonemes(sentences):
    """The noise is turned off, so that engines can be compared."""
    config = json.loads(Path(hf_hub_download(_VOICE[0], f"{_VOICE[1]}.json")).read_bytes())
    marks = "_".join(["^", *" ".join([_SENTENCE] * sentences), "$"])
    ids = np.concatenate([config["phoneme_id_map"][mark] for mark in marks])
    return {
        "input": ids[None],
        "input_lengths": np.array([len(ids)]),
        "scales": np.float32([0, 1, 0]),
    }


def _spoken(rate, seconds):
    wave = making.reference(hf_hub_download(*_VOICE), _phonemes(1))[0].ravel()
    return np.resize(signal.resample_poly(wave, rate, 22050), rate * seconds).astype(np.float32)


def piper(path):
    shutil.copyfile(hf_hub_download(*_VOICE), path)
    return [_phonemes(1), _phonemes(2)]


def silero_vad(path):
    """One chunk at each sample rate, which take different branches."""
    making.copy_from_wheel("silero-vad==6.2.3", "silero_vad/data/silero_vad.onnx", path)
    feeds = []
    for rate, length in ((16000, 576), (8000, 288)):
        earlier, chunk = _spoken(rate, 1)[rate // 2 :][: 2 * length].reshape(2, 1, length)
        feed = {"input": earlier, "state": np.zeros((2, 1, 128), np.float32), "sr": np.array(rate)}
        feeds.append(feed | {"input": chunk, "state": making.reference(path, feed)[1]})
    return feeds


def whisper_enc(path):
    name = "openai/whisper-tiny"
    encoder = transformers.WhisperModel.from_pretrained(name, attn_implementation="eager").encoder
    extract = transformers.AutoFeatureExtractor.from_pretrained(name)
    feed = {
        "mel": np.float32(extract(_spoken(16000, 30), sampling_rate=16000).input_features).copy()
    }
    making.export(encoder, path, feed, ["hidden"], lambda mel: encoder(mel)[0])
    return [feed]
