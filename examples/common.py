"""What the examples share: their options, their choice of backend, and their plots."""

import argparse
import importlib

import numpy as np


def parse_options(description, backends=("numpy", "cupy"), plots=True):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--backend", choices=backends, default="numpy")
    if plots:
        parser.add_argument("--plot", metavar="FILE", help="save a plot, such as curves.png")
    return parser.parse_args()


def generated(example, backend):
    """The example's module under generated/, and the array library that it works on."""
    name = f"{example}_b" if backend == "numpy" else f"{example}_{backend}_b"
    module = importlib.import_module(f"generated.{name}")
    return module, importlib.import_module("cupy") if backend == "cupy" else np


def to_numpy(array):
    return array.get() if hasattr(array, "get") else array


def save_plot(path, panels, xlabel="step", scale="linear"):
    """One panel for each title in `panels`."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4 * len(panels), 3.2), layout="constrained")
    for axes, (title, curve) in zip(figure.subplots(ncols=len(panels)), panels.items(), strict=True):
        axes.plot(curve)
        axes.set(title=title, xlabel=xlabel, yscale=scale)
    figure.savefig(path)
    print(f"saved {path}")
