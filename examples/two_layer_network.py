"""Back-propagation through a 2-4-2 network, beside the delta rule worked out by hand.

adgen adjoint examples/two_layer_network.py -f network --wrt W1,W2 --example sample_arguments
"""

import numpy as np

from examples.common import generated, parse_options, to_numpy


def logistic(z):
    return 1 / (1 + np.exp(-z))


def network(W1, W2, X):
    hidden = logistic(W1 @ X)
    return W2 @ hidden


def sample_arguments():
    """The weights, and three inputs as columns."""
    X = np.random.default_rng(0).normal(size=(2, 3))
    return np.arange(8.0).reshape(4, 2), np.arange(8.0).reshape(2, 4), X


def delta_rule(W1, W2, X, seed):
    hidden = logistic(W1 @ X)
    delta = (W2.T @ seed) * hidden * (1 - hidden)
    return delta @ X.T, seed @ hidden.T


def main():
    options = parse_options(__doc__, plots=False)
    module, xp = generated("two_layer_network", options.backend)
    W1, W2, X = map(xp.asarray, sample_arguments())
    seed = np.ones((2, 3))
    _, gradients = module.network_b(W1, W2, X, out_b=xp.asarray(seed))
    by_hand = delta_rule(*sample_arguments(), seed)
    for name, gradient, expected in zip(["W1", "W2"], map(to_numpy, gradients), by_hand, strict=True):
        print(f"gradient in {name}:\n{gradient}")
        print(f"largest difference from the delta rule: {np.abs(gradient - expected).max():.1e}")


if __name__ == "__main__":
    main()
