"""A network with any number of layers, trained on handwritten digits.

adgen adjoint examples/deep_network.py -f loss --example sample_arguments
and likewise with `--backend numba -o generated/deep_network_numba_b.py`, and for CuPy.
"""

import itertools

import numpy as np
from tqdm import trange

from examples.common import generated, parse_options, save_plot, to_numpy

WIDTHS = (64, 128, 64, 10)


def predict(layers, X):
    activations = X
    for W, b in layers[:-1]:
        activations = np.tanh(activations @ W + b)
    W, b = layers[-1]
    return activations @ W + b


def cross_entropy(scores, targets):
    # The shift keeps `exp` from overflowing.
    shifted = scores - np.max(scores, axis=1, keepdims=True)
    log_probabilities = shifted - np.log(np.sum(np.exp(shifted), axis=1, keepdims=True))
    return -np.sum(targets * log_probabilities) / len(targets)


def loss(layers, X, targets):
    return cross_entropy(predict(layers, X), targets)


def initial_layers(rng, widths=WIDTHS):
    return [(rng.normal(size=(m, n)) / np.sqrt(m), np.zeros(n)) for m, n in itertools.pairwise(widths)]


def sample_arguments():
    return initial_layers(np.random.default_rng(0)), np.zeros((32, 64)), np.zeros((32, 10))


def load_images(rng):
    """Training inputs and one-hot targets, then test inputs and labels."""
    from sklearn.datasets import load_digits

    X, labels = load_digits(return_X_y=True)
    train, test = np.split(rng.permutation(len(X)), [1400])
    return X[train] / 16, np.eye(10)[labels[train]], X[test] / 16, labels[test]


def batches(rng, X, targets, size=32):
    order = rng.permutation(len(X))
    return [(X[rows], targets[rows]) for rows in np.array_split(order, len(X) // size)]


def train(backend="numpy", epochs=30, rate=0.2):
    """The training loss and the test accuracy of each epoch."""
    module, xp = generated("deep_network", backend)
    rng = np.random.default_rng(0)
    X, targets, test_X, test_labels = load_images(rng)
    layers = [(xp.asarray(W), xp.asarray(b)) for W, b in initial_layers(rng)]
    losses, accuracies = [], []
    for _ in trange(epochs, desc="epochs", disable=None):
        for batch in batches(rng, X, targets):
            _, gradients = module.loss_b(layers, *map(xp.asarray, batch))
            for (W, b), (W_b, b_b) in zip(layers, gradients, strict=True):
                W -= rate * W_b
                b -= rate * b_b
        trained = [(to_numpy(W), to_numpy(b)) for W, b in layers]
        losses.append(loss(trained, X, targets))
        accuracies.append(np.mean(predict(trained, test_X).argmax(axis=1) == test_labels))
    return losses, accuracies


def report(losses, accuracies, plot):
    print(f"training loss: {losses[-1]:.4f}")
    print(f"test accuracy: {accuracies[-1]:.1%}")
    if plot:
        save_plot(plot, {"training loss": losses, "test accuracy": accuracies}, xlabel="epoch")


if __name__ == "__main__":
    options = parse_options(__doc__, backends=("numpy", "numba", "cupy"))
    report(*train(options.backend), options.plot)
