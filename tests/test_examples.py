"""The worked examples give their known answers, from the modules under generated/."""

import subprocess
import sys
from pathlib import Path

import cupy_double
import numpy as np
import pytest
from numpy.testing import assert_allclose

from examples import (
    deep_network,
    deep_network_classes,
    linear_regression,
    softmax_regression,
    two_layer_network,
)
from examples.common import generated, to_numpy

ROOT = Path(__file__).parents[1]


@pytest.fixture
def backend():
    """`test_cupy_examples.py` runs the tests that take it on CuPy."""
    return "numpy"


def run_example(name, *options):
    command = [sys.executable, "-m", f"examples.{name}", *options]
    done = subprocess.run(command, cwd=ROOT, env=cupy_double.environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_first_steps():
    assert run_example("first_steps").splitlines() == [
        "tangent: value 13.481689, gradient (10.481689, 3.000000)",
        "adjoint: value 13.481689, gradient (10.481689, 3.000000)",
        "inner map with seed (1, 1): (7.481689, 1.500000)",
        "inner map with seed (2, 1): (10.481689, 3.000000)",
    ]


def test_linear_regression_follows_the_hand_derived_gradient(backend):
    rng = np.random.default_rng(1)
    for _ in range(5):
        w, X, y = linear_regression.draw_problem(rng)
        iterates = linear_regression.descend(w, X, y, backend)
        assert len(iterates) == 31
        for iterate in iterates:
            assert_allclose(iterate, w, rtol=1e-10, atol=1e-12)
            w = w - 0.25 * X.T @ (X @ w - y) / len(y)


def test_softmax_gradient_is_the_hand_derived_one(backend):
    module, xp = generated("softmax_regression", backend)
    X, targets, _, _ = softmax_regression.load_flowers()
    W = np.random.default_rng(1).uniform(-5, 5, size=(5, 3))
    value, gradient = module.loss_b(*map(xp.asarray, (W, X, targets)))
    probabilities = np.exp(X @ W) / np.exp(X @ W).sum(axis=1, keepdims=True)
    assert_allclose(float(value), softmax_regression.loss(W, X, targets))
    assert_allclose(to_numpy(gradient), X.T @ (probabilities - targets) / len(X), atol=1e-12)


def test_softmax_descent_classifies_the_flowers(backend):
    X, targets, test_X, test_labels = softmax_regression.load_flowers()
    iterates = softmax_regression.descend(np.zeros((5, 3)), X, targets, backend)
    assert np.all(np.diff([softmax_regression.loss(W, X, targets) for W in iterates]) < 0)
    assert np.mean(np.argmax(test_X @ iterates[-1], axis=1) == test_labels) >= 0.8


@pytest.mark.parametrize("example", [linear_regression, softmax_regression], ids=["linear", "softmax"])
def test_regressions_improve_and_plot(example, tmp_path, monkeypatch, capsys):
    plot = tmp_path / "curves.png"
    monkeypatch.setattr(sys, "argv", ["example", "--plot", str(plot)])
    example.main()
    lines = capsys.readouterr().out.splitlines()
    for line in lines[:2]:
        start, end = (float(part.split()[0]) for part in line.partition(": ")[2].split(", "))
        assert end < start
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_two_layer_gradient_is_the_delta_rule(backend):
    module, xp = generated("two_layer_network", backend)
    arguments, seed = two_layer_network.sample_arguments(), np.ones((2, 3))
    _, gradients = module.network_b(*map(xp.asarray, arguments), out_b=xp.asarray(seed))
    for gradient, expected in zip(gradients, two_layer_network.delta_rule(*arguments, seed), strict=True):
        assert_allclose(to_numpy(gradient), expected, rtol=1e-9)


def test_an_example_takes_its_backend_from_the_command_line():
    assert "delta rule" in run_example("two_layer_network", "--backend", "cupy")


def test_deep_network_trains(backend):
    _, accuracies = deep_network.train(backend)
    assert accuracies[-1] >= 0.96


def test_deep_network_trains_on_numba():
    _, accuracies = deep_network.train("numba")
    assert accuracies[-1] >= 0.96


@pytest.mark.parametrize("widths", [(3, 2), (3, 1, 2), (3, 4, 4, 1, 5, 2)])
def test_one_deep_network_module_serves_any_number_of_layers(widths):
    rng = np.random.default_rng(1)
    layers, X, targets = deep_network.initial_layers(rng, widths), rng.normal(size=(1, 3)), np.eye(2)[:1]
    _, gradients = generated("deep_network", "numpy")[0].loss_b(layers, X, targets)

    def moved(step):
        return deep_network.loss([(W + step, b + step) for W, b in layers], X, targets)

    slope = sum(W_b.sum() + b_b.sum() for W_b, b_b in gradients)
    assert_allclose(slope, (moved(1e-6) - moved(-1e-6)) / 2e-6, atol=1e-7)


def test_layer_classes_train_as_the_list_of_layers_does(backend):
    losses, accuracies = deep_network_classes.train(backend)
    assert accuracies[-1] >= 0.96
    assert_allclose(losses[:2], deep_network.train(epochs=2)[0])
