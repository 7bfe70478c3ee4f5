"""Queues, call centres and warehouses."""

import itertools
import math
from collections import deque

import numpy as np


def mean_value_analysis(service, routing, think_time, customers):
    """Response time of a closed network of single servers."""
    stations = len(service)
    balance = routing.T - np.identity(stations)
    balance[0, :] = 0
    balance[0, 0] = 1
    visits = np.linalg.solve(balance, np.eye(stations)[0])
    queue = 0
    for population in range(1, customers + 1):
        residence = visits * service * (1 + queue)
        throughput = population / (think_time + residence.sum())
        queue = throughput * residence
    return customers / throughput - think_time


def mean_value_analysis_case(rng, n):
    routing = rng.dirichlet(np.full(n, 3.0), size=n)
    args = dict(service=rng.uniform(0.1, 0.4, n), routing=routing, think_time=2.0, customers=n + 2)
    return args, ["service", "routing", "think_time"]


def erlang_c(load, agents):
    terms = [load**k / math.factorial(k) for k in range(agents + 1)]
    *served, waiting = terms
    waiting *= agents / (agents - load)
    return waiting / (math.fsum(served) + waiting)


def call_centre_service_level(arrivals, handle_time, target=0.8, answer_within=0.3):
    """Staffs each shift to the target, with callers who waited ringing back in the next."""
    retries, answered = 0.0, []
    for rate in arrivals:
        load = (rate + retries) * handle_time
        for agents in itertools.count(math.floor(load) + 1):
            late = erlang_c(load, agents) * math.exp(-(agents - load) * answer_within / handle_time)
            if 1 - late >= target:
                break
        retries = 0.4 * late * rate
        answered.append((1 - late) * rate)
    return list(itertools.accumulate(answered))[-1] / arrivals.sum()


def call_centre_service_level_case(rng, n):
    return dict(arrivals=rng.uniform(2, 9, n), handle_time=0.7), ["arrivals", "handle_time"]


class Depot:
    def __init__(self, base_stock, lead_time, supplier=None):
        self.base_stock = base_stock
        self.on_hand = base_stock
        self.backlog = 0.0
        self.pipeline = deque([0.0] * lead_time)
        self.supplier = supplier

    def serve(self, demand):
        self.on_hand += self.pipeline.popleft()
        shipped = min(self.on_hand, self.backlog + demand)
        self.on_hand -= shipped
        self.backlog += demand - shipped
        self.pipeline.append(demand if self.supplier is None else self.supplier.serve(demand))
        return shipped


def supply_chain_cost(levels, mean_demand, periods, seed=0):
    """Simulated holding and shortage cost, with common random numbers."""
    rng = np.random.default_rng(seed)
    depots = []
    for lead_time, level in enumerate(levels, 1):
        depots.append(Depot(level, lead_time, depots[-1] if depots else None))
    shop = depots[-1]
    cost = 0.0
    for period in range(periods):
        shop.serve(mean_demand * rng.lognormal(0, 0.4))
        if period >= 2:
            cost += 9 * shop.backlog + sum(0.5 * (k + 1) * d.on_hand for k, d in enumerate(depots))
    return cost / (periods - 2)


def supply_chain_cost_case(rng, n):
    levels = np.array([1.2, 2.3, 3.6]) + rng.uniform(0, 0.3, 3)
    return dict(levels=levels, mean_demand=1.05, periods=4 * n, seed=n), ["levels", "mean_demand"]
