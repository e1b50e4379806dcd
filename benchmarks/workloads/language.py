import shutil

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from torch import nn

from benchmarks.workloads import making
from benchmarks.workloads.samples import TEXT


def minilm(path, file="onnx/model.onnx"):
    """A query of 16 tokens, and 8 passages padded to 128."""
    name = "Xenova/all-MiniLM-L6-v2"
    shutil.copyfile(hf_hub_download(name, file), path)
    tokenise = transformers.AutoTokenizer.from_pretrained(name)
    passages = [TEXT[70 * i :][: 700 - 40 * i] for i in range(8)]
    options = {"padding": "max_length", "truncation": True, "return_token_type_ids": True}
    return [
        {key: np.array(ids) for key, ids in tokenise(texts, max_length=length, **options).items()}
        for texts, length in (([TEXT], 16), (passages, 128))
    ]


def minilm_int8(path):
    return minilm(path, "onnx/model_quantized.onnx")


@torch.no_grad()
def gpt2_step(path):
    """One token of DistilGPT2, after 64 and after 255."""
    name = "distilbert/distilgpt2"
    network = transformers.AutoModelForCausalLM.from_pretrained(name, attn_implementation="eager")
    ids = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids

    def tensors_of(cache):
        return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]

    def feed_after(count):
        past = tensors_of(network(ids[:, :count]).past_key_values)
        own = {"token": ids[:, count, None].numpy(), "mask": np.ones((1, count + 1), np.int64)}
        return (
            own
            | {"place": np.array([[count]])}
            | {f"past{i}": x.numpy() for i, x in enumerate(past)}
        )

    def step(token, mask, place, *past):
        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
            layer.keys, layer.values = keys, values  # Filling the cache has copied them.
        penalty = (1 - mask[:, None, None].float()) * torch.finfo().min
        result = network(token, past_key_values=cache, attention_mask=penalty, position_ids=place)
        return result.logits, *tensors_of(cache)

    feeds = [{k: np.ascontiguousarray(v) for k, v in feed_after(n).items()} for n in (64, 255)]
    past = [key for key in feeds[0] if key.startswith("past")]
    dynamic = {"mask": {1: "total"}} | {key: {2: "past"} for key in past}
    making.export(network, path, feeds[0], ["logits", *(f"new_{x}" for x in past)], step, dynamic)
    return feeds


class _Translator(nn.Module):
    """A GRU encoder, and a greedy GRU decoder with additive attention."""

    def __init__(self):
        super().__init__()
        self.bytes, self.words = nn.Embedding(256, 256), nn.Embedding(4000, 256)
        self.encode = nn.GRU(256, 256)
        sizes = {"keys": (256, 256), "ask": (256, 256), "score": (256, 1)}
        sizes |= {"enter": (512, 768), "recur": (256, 768), "choose": (512, 4000)}
        for name, size in sizes.items():
            self.add_module(name, layer := nn.Linear(*size))
            nn.init.kaiming_normal_(layer.weight)

    def forward(self, text):
        encoded, last = self.encode(self.bytes(text)[:, None])
        memory, state = encoded[:, 0], last[0]
        keys, word = self.keys(memory), torch.zeros(1, dtype=torch.long)
        words, scores, steps = word, torch.zeros(1), 0
        # A limit on words.size(0) instead exports to a loop that ONNX Runtime never leaves.
        while bool(word[0] != 1) and steps < 56:
            steps += 1
            focus = self.score((keys + self.ask(state)).tanh()).softmax(0).t() @ memory
            entering = self.enter(torch.cat([self.words(word), focus], 1))
            recurring = self.recur(state)
            gates = (entering[:, :512] + recurring[:, :512]).sigmoid()
            candidate = (entering[:, 512:] + gates[:, :256] * recurring[:, 512:]).tanh()
            state = candidate + gates[:, 256:] * (state - candidate)
            score, word = self.choose(torch.cat([state, focus], 1)).log_softmax(1).max(1)
            words, scores = torch.cat([words, word]), torch.cat([scores, score])
        return words, scores


def loop_decoder(path):
    """With random weights. It stops at the word 1, or after 56 words."""
    feeds = [{"text": np.array(list(TEXT[:length].encode()))} for length in (64, 176)]
    dynamic = {"text": {0: "bytes"}, "words": {0: "steps"}, "scores": {0: "steps"}}
    making.export(
        torch.jit.script(_Translator()), path, feeds[0], ["words", "scores"], None, dynamic
    )
    return feeds
