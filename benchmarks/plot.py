"""Plots each row's speed against its fastest peer: `python benchmarks/plot.py RESULTS.json OUT.png`."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from measure import PEERS, speedups


def main(results, picture):
    rows = json.loads(Path(results).read_text())
    figure, axes = plt.subplots(figsize=(7, 4.5), layout="constrained")
    for label, some, marker in (("small", rows[::2], "o"), ("large", rows[1::2], "s")):
        axes.plot(speedups(some, "numba", PEERS), [row["name"] for row in some], marker, label=label)
    axes.axvline(1, color="grey")
    axes.set(xscale="log", xlabel="Speed of adgen on Numba over the fastest peer")
    axes.invert_yaxis()
    axes.grid(axis="x", which="both", alpha=0.3)
    axes.legend()
    figure.savefig(picture, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
