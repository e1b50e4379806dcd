"""What users save in the place of a model, and what the error should say of each."""

import pickle

MISTAKEN_FILES = {
    "pointer": (
        b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n",
        "it is a Git LFS pointer; fetch the real file with `git lfs pull`",
    ),
    "page": (
        b"\xef\xbb\xbf\n<!DOCTYPE html>\n<html><body>model.onnx</body></html>",
        "it is a web page; download the raw file",
    ),
    "checkpoint": (b"PK\3\4archive/data.pkl", "it is a zip .* PyTorch .*; export the model"),
    "old checkpoint": (pickle.dumps({"w": [1.0]}, 2), "it is a pickle.* PyTorch .*; export the"),
    "safetensors": (
        (10).to_bytes(8, "little") + b'{"w":{}}  ',
        "it is a safetensors checkpoint.*; export the model",
    ),
}
