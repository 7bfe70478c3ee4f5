"""The derivative of a small formula, in both modes.

adgen tangent examples/first_steps.py --wrt x1,x2
adgen adjoint examples/first_steps.py --wrt x1,x2
"""

import numpy as np


def inner(x1: float, x2: float):
    return x1 * x2, np.exp(x1)


def formula(x1: float, x2: float):
    product, growth = inner(x1, x2)
    return 2 * product + growth


def main():
    from generated.first_steps_b import formula_b, inner_b
    from generated.first_steps_d import formula_d

    # Forward mode takes one call for each input; reverse mode, one for each output.
    value, along_x1 = formula_d(1.5, 3.0, x1_d=1.0, x2_d=0.0)
    _, along_x2 = formula_d(1.5, 3.0, x1_d=0.0, x2_d=1.0)
    print(f"tangent: value {value:.6f}, gradient ({along_x1:.6f}, {along_x2:.6f})")
    value, (x1_b, x2_b) = formula_b(1.5, 3.0)
    print(f"adjoint: value {value:.6f}, gradient ({x1_b:.6f}, {x2_b:.6f})")

    # The seed (2, 1) is the gradient of the last line of `formula`, so it completes the chain rule.
    for seed in [(1, 1), (2, 1)]:
        _, (x1_b, x2_b) = inner_b(1.5, 3.0, out_b=seed)
        print(f"inner map with seed {seed}: ({x1_b:.6f}, {x2_b:.6f})")


if __name__ == "__main__":
    main()
