import numpy as np
import onnx
import skl2onnx
from sklearn import datasets, ensemble


def forest(path):
    """100 trees on handwritten digits, for 1,000 rows and for one."""
    digits = datasets.load_digits()
    # Shifted copies make the trees as deep as is usual.
    moves = [(0, 1), (1, 1), (-1, 1), (1, 2), (-1, 2)]
    images = np.concatenate([np.roll(digits.images[1000:], *move) for move in moves])
    labels = np.tile(digits.target[1000:], len(moves))
    trees = ensemble.RandomForestClassifier(random_state=0).fit(images.reshape(-1, 64), labels)
    # Where two classes have the same votes, the order of summation decides the label.
    second, first = np.sort(trees.predict_proba(digits.data))[:, -2:].T
    rows = digits.data[first - second > 1e-3][:1000].astype(np.float32)
    onnx.save(skl2onnx.to_onnx(trees, rows[:1], options={"zipmap": False}, target_opset=17), path)
    return [{"X": rows}, {"X": rows[:1]}]
