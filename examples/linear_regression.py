"""Linear regression by gradient descent, under heavy-tailed noise.

adgen adjoint examples/linear_regression.py -f loss
"""

import numpy as np
from tqdm import trange

from examples.common import generated, parse_options, save_plot, to_numpy

TRUE_WEIGHTS = np.ones(2)
NOISE_LOG_SD = 1.75


def loss(w, X, y):
    residual = X @ w - y
    return 0.5 * np.mean(residual**2)


def draw_problem(rng, n=500):
    X = rng.normal(size=(n, len(TRUE_WEIGHTS)))
    noise = rng.lognormal(sigma=NOISE_LOG_SD, size=n) - np.exp(NOISE_LOG_SD**2 / 2)
    start = TRUE_WEIGHTS + rng.uniform(-5, 5, size=len(TRUE_WEIGHTS))
    return start, X, X @ TRUE_WEIGHTS + noise


def descend(w, X, y, backend="numpy", steps=30, rate=0.25):
    """Every iterate, from the start on."""
    module, xp = generated("linear_regression", backend)
    iterates, X, y = [xp.asarray(w)], xp.asarray(X), xp.asarray(y)
    for _ in range(steps):
        _, gradient = module.loss_b(iterates[-1], X, y)
        iterates.append(iterates[-1] - rate * gradient)
    return to_numpy(xp.stack(iterates))


def main():
    options = parse_options(__doc__)
    rng = np.random.default_rng(0)
    empirical, risk = [], []
    for _ in trange(250, desc="trials", disable=None):
        start, X, y = draw_problem(rng)
        iterates = descend(start, X, y, options.backend)
        best = loss(np.linalg.lstsq(X, y)[0], X, y)
        empirical.append([loss(w, X, y) - best for w in iterates])
        # The inputs are standard normal, so the excess risk is half the squared distance to the truth.
        risk.append(0.5 * np.sum((iterates - TRUE_WEIGHTS) ** 2, axis=1))
    curves = {
        "excess empirical risk": np.mean(empirical, axis=0),
        "excess risk": np.mean(risk, axis=0),
        "spread of the excess risk": np.std(risk, axis=0),
    }
    for title, curve in curves.items():
        print(f"{title}: {curve[0]:.4g} at the start, {curve[-1]:.4g} at the end")
    if options.plot:
        save_plot(options.plot, curves, scale="log")


if __name__ == "__main__":
    main()
