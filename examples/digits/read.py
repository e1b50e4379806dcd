"""Compiles the example model, and has it read four digits."""

from pathlib import Path

import numpy as np

import castiron

DRAWING = """
..###... ...##... ..####.. ..#####.
.##.##.. ..####.. .##..##. ......#.
....##.. ..#..##. .....#.. .....##.
....#... .##..##. ...###.. ..#####.
...##... .##..##. ....###. ...###..
..##.... ..#..##. .....##. ...##...
..###... ..#.##.. .##..##. ...#....
..#####. ...##... ..####.. ..##....
"""

rows = [line.split() for line in DRAWING.split("\n") if line]
images = np.array([[[mark == "#" for mark in row[i]] for row in rows] for i in range(4)], "float32")

model = castiron.compile(Path(__file__).with_name("model.onnx"))
probabilities = model.run({"image": images})["probabilities"]

print(DRAWING)
print(" ".join(f"{row.argmax()} {row.max():.0%}".center(8) for row in probabilities))
