"""Households, markets and taxes."""

import enum
import functools
from types import SimpleNamespace

import numpy as np


def crra(c, gamma):
    return np.log(c) if gamma == 1 else (c ** (1 - gamma) - 1) / (1 - gamma)


def life_cycle_savings(par, income, transition, periods):
    """Utility of first-period consumption, by the method of endogenous grid points."""
    assets = np.linspace(0, 2, 7) ** 2
    cash = (1 + par.r) * assets + income[:, None]
    policy = cash.copy()
    for age in reversed(range(periods)):
        expected = transition @ policy**-par.gamma
        c = (par.beta * (1 + par.r) * expected) ** (-1 / par.gamma)
        for state in range(len(income)):
            policy[state] = np.interp(cash[state], np.r_[0, assets + c[state]], np.r_[0, c[state]])
    return np.average(crra(policy, par.gamma).mean(0), weights=np.exp(-assets))


def life_cycle_savings_case(rng, n):
    par = SimpleNamespace(r=0.03, beta=0.95, gamma=2.2, label="baseline")
    income, transition = np.sort(rng.uniform(0.4, 1.5, 3)), rng.dirichlet([4, 4, 4], 3)
    return dict(par=par, income=income, transition=transition, periods=n), ["par", "income", "transition"]


def fixed_point(update, start, *, tol=1e-14, limit=500):
    current, count = start, 0
    while np.max(abs((following := update(current)) - current)) > tol and count < limit:
        current = following
        count += 1
    return following


def contraction(shares, mu, delta):
    utility = np.exp(delta.reshape(-1, 1) + mu)
    predicted = np.mean(utility / (1 + utility.sum(axis=0, keepdims=True)), axis=1)
    return delta + np.log(shares) - np.log(predicted)


def random_coefficients_gmm(sigma, X, Z, shares, draws):
    """The demand-estimation objective, with the linear parameters concentrated out."""
    mu = X @ np.diag(sigma) @ draws
    delta = fixed_point(functools.partial(contraction, shares, mu), np.log(shares / (1 - shares.sum())))
    projection = Z @ np.linalg.solve(Z.T @ Z, Z.T)
    beta = np.linalg.solve(X.T @ projection @ X, X.T @ projection @ delta)
    xi = delta - X @ beta
    return (xi[None, :] @ projection @ xi[:, None]).item()


def random_coefficients_gmm_case(rng, n):
    X = rng.normal(size=(2 * n, 2))
    Z = np.hstack([X + 0.3 * rng.normal(size=X.shape), X**2])
    shares = 0.4 * rng.dirichlet(np.full(2 * n, 5.0))
    args = dict(sigma=np.array([0.5, 0.3]), X=X, Z=Z, shares=shares, draws=rng.normal(size=(2, 10)))
    return args, ["sigma", "shares"]


class Filing(enum.Enum):
    SINGLE = enum.auto()
    JOINT = enum.auto()


def bracket_tax(income, schedule):
    owed = 0
    for (floor, rate), (ceiling, _) in zip(schedule, schedule[1:] + [(np.inf, None)]):
        if income <= floor:
            break
        owed += rate * (min(income, ceiling) - floor)
    return owed


def gini_after_tax(schedule, credit, households):
    net = []
    for household in households:
        match household:
            case {"filing": Filing.JOINT, "wages": [first, second]}:
                gross = first + second
                tax = 2 * bracket_tax(gross / 2, schedule)
            case {"wages": [gross]}:
                tax = bracket_tax(gross, schedule)
            case _:
                raise ValueError(f"cannot assess {household!r}")
        children = household.get("children", 0)
        tax -= children and max(credit * children - 0.05 * gross, 0)
        net.append((gross - tax) / (len(household["wages"]) + 0.5 * children) ** 0.5)
    net.sort()
    ranked = sum(rank * income for rank, income in enumerate(net, start=1))
    return 2 * ranked / (len(net) * sum(net)) - (len(net) + 1) / len(net)


def gini_after_tax_case(rng, n):
    households = [
        dict(
            filing=Filing.JOINT if k % 2 else Filing.SINGLE,
            wages=rng.lognormal(1, 0.7, 1 + k % 2).tolist(),
            children=k % 3,
        )
        for k in range(2 * n)
    ]
    schedule = [(1.0, 0.1), (2.5, 0.25), (5.0, 0.4)]
    return dict(schedule=schedule, credit=0.3, households=households), ["schedule", "credit", "households"]
