"""Populations, fisheries and family trees."""

import math
from dataclasses import dataclass, field

import numpy as np


def catch_at_age(log_recruits, log_f, selectivity, catches, natural=0.2):
    """Stock assessment with Baranov's catch equation and a plus group."""
    years, ages = catches.shape
    a50, slope = selectivity
    F = np.outer(np.exp(log_f), 1 / (1 + np.exp(-slope * (np.arange(ages) - a50))))
    Z = F + natural
    N = np.zeros((years, ages))
    N[:, 0] = np.exp(log_recruits)
    N[0, 1:] = N[0, 0] * np.cumprod(np.exp(-Z[0, :-1]))
    for y in range(1, years):
        survivors = N[y - 1] * np.exp(-Z[y - 1])
        N[y, 1:] = survivors[:-1]
        N[y, -1] += survivors[-1]
    predicted = F / Z * N * -np.expm1(-Z)
    return 0.5 * np.nansum(np.log(catches / predicted) ** 2) + np.sum(np.ediff1d(log_f) ** 2)


def catch_at_age_case(rng, n):
    return dict(
        log_recruits=rng.normal(2, 0.3, n),
        log_f=rng.normal(-1, 0.2, n),
        selectivity=[1.5, 1.2],
        catches=rng.uniform(0.3, 1.5, (n, 5)),
    ), ["log_recruits", "log_f", "selectivity"]


def expit(x):
    if x >= 0:
        return 1 / (1 + math.exp(-x))
    e = math.exp(x)
    return e / (1 + e)


def mark_recapture(logit_phi, logit_p, histories):
    """Cormack-Jolly-Seber likelihood of capture histories such as '01101'."""
    phi = [expit(v) for v in logit_phi]
    p = expit(logit_p)
    seen = {}

    def never_seen_after(t):
        if t == len(phi):
            return 1
        if t not in seen:
            seen[t] = 1 - phi[t] + phi[t] * (1 - p) * never_seen_after(t + 1)
        return seen[t]

    loglik = 0
    for history, count in histories.items():
        if "1" not in history:
            continue
        first, last = history.index("1"), history.rindex("1")
        chance = math.prod(phi[t] * (p if history[t + 1] == "1" else 1 - p) for t in range(first, last))
        loglik += count * math.log(chance * never_seen_after(last))
    return -loglik


def mark_recapture_case(rng, n):
    histories = {"".join(map(str, rng.integers(0, 2, n + 1))): int(rng.integers(1, 5)) for _ in range(8)}
    return dict(logit_phi=rng.normal(size=n), logit_p=-0.3, histories=histories), ["logit_phi", "logit_p"]


@dataclass
class Clade:
    length: float
    sequence: str = ""
    children: list = field(default_factory=list)

    def postorder(self):
        for child in self.children:
            yield from child.postorder()
        yield self


def kimura(t, kappa):
    beta = t / (kappa + 2)
    e1, e2 = np.exp(-4 * beta), np.exp(-2 * (kappa + 1) * beta)
    P = np.full((4, 4), (1 - e1) / 4)
    P[[0, 1, 2, 3], [2, 3, 0, 1]] = (1 + e1 - 2 * e2) / 4
    P[np.diag_indices(4)] = (1 + e1 + 2 * e2) / 4
    return P


def felsenstein_pruning(tree, kappa):
    stack, log_scale = [], 0.0
    for node in tree.postorder():
        if node.children:
            partial = np.prod([stack.pop() for _ in node.children], axis=0)
            largest = partial.max(axis=0)
            partial /= largest
            log_scale += np.log(largest).sum()
        else:
            partial = np.eye(4)[:, ["ACGT".index(base) for base in node.sequence]]
        stack.append(kimura(node.length, kappa) @ partial)
    (root,) = stack
    return np.log(root.mean(axis=0)).sum() + log_scale


def felsenstein_pruning_case(rng, n):
    def grow(depth):
        if depth == 0:
            return Clade(rng.uniform(0.1, 0.5), "".join(rng.choice(list("ACGT"), n)))
        return Clade(rng.uniform(0.1, 0.5), children=[grow(depth - 1), grow(0), grow(depth - 1)][: 1 + depth])

    return dict(tree=grow(2), kappa=2.5), ["tree", "kappa"]
