"""Trains model.onnx, a small network that reads 8x8 digits. It needs scikit-learn and onnx.

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI Machine
Learning Repository, CC BY 4.0), in the copy that scikit-learn ships.
"""

from pathlib import Path

import numpy as np
import onnx
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

NETWORK = """
<ir_version: 8, opset_import: ["": 17]>
digits (float[batch, 8, 8] image) => (float[batch, 10] probabilities) {
    pixels = Flatten(image)
    features = Gemm(pixels, weights0, bias0)
    active = Relu(features)
    logits = Gemm(active, weights1, bias1)
    probabilities = Softmax(logits)
}
"""

digits = load_digits()
train, test, train_labels, test_labels = train_test_split(
    digits.data / 16, digits.target, random_state=0
)
network = MLPClassifier((48,), alpha=0.1, max_iter=1000, random_state=0).fit(train, train_labels)
print(f"accuracy on held-out digits: {network.score(test, test_labels):.1%}")

model = onnx.parser.parse_model(NETWORK)
for kind, layers in (("weights", network.coefs_), ("bias", network.intercepts_)):
    for number, values in enumerate(layers):
        tensor = onnx.numpy_helper.from_array(values.astype(np.float32), f"{kind}{number}")
        model.graph.initializer.append(tensor)
onnx.save(model, Path(__file__).with_name("model.onnx"))
