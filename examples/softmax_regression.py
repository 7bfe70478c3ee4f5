"""Softmax regression on the iris flowers.

adgen adjoint examples/softmax_regression.py -f loss --example sample_arguments
"""

import numpy as np
from tqdm import trange

from examples.common import generated, parse_options, save_plot, to_numpy


def loss(W, X, targets):
    scores = X @ W
    # The shift keeps `exp` from overflowing.
    shifted = scores - np.max(scores, axis=1, keepdims=True)
    log_probabilities = shifted - np.log(np.sum(np.exp(shifted), axis=1, keepdims=True))
    return -np.sum(targets * log_probabilities) / len(X)


def sample_arguments():
    return np.zeros((5, 3)), np.zeros((100, 5)), np.zeros((100, 3))


def load_flowers():
    """Training inputs and one-hot targets, then test inputs and labels."""
    from sklearn.datasets import load_iris

    X, labels = load_iris(return_X_y=True)
    train, test = np.split(np.random.default_rng(0).permutation(len(X)), [100])
    X = (X - X[train].mean(axis=0)) / X[train].std(axis=0)
    X = np.column_stack([X, np.ones(len(X))])
    return X[train], np.eye(3)[labels[train]], X[test], labels[test]


def descend(W, X, targets, backend="numpy", steps=100, rate=0.1):
    """Every iterate, from the start on."""
    module, xp = generated("softmax_regression", backend)
    iterates, X, targets = [xp.asarray(W)], xp.asarray(X), xp.asarray(targets)
    for _ in range(steps):
        _, gradient = module.loss_b(iterates[-1], X, targets)
        iterates.append(iterates[-1] - rate * gradient)
    return to_numpy(xp.stack(iterates))


def main():
    options = parse_options(__doc__)
    rng = np.random.default_rng(0)
    X, targets, test_X, test_labels = load_flowers()
    losses, errors = [], []
    for _ in trange(250, desc="trials", disable=None):
        iterates = descend(rng.uniform(-5, 5, size=(5, 3)), X, targets, options.backend)
        losses.append([loss(W, X, targets) for W in iterates])
        errors.append(np.mean(np.argmax(test_X @ iterates, axis=2) != test_labels, axis=1))
    curves = {
        "training loss": np.mean(losses, axis=0),
        "test error": np.mean(errors, axis=0),
        "spread of the test error": np.std(errors, axis=0),
    }
    for title, curve in curves.items():
        print(f"{title}: {curve[0]:.4g} at the start, {curve[-1]:.4g} at the end")
    if options.plot:
        save_plot(options.plot, curves)


if __name__ == "__main__":
    main()
