"""Value and gradient of some workloads, derived and fused by hand for one thread.

They show what the Numba target can reach and the shape of code that gets there. They are references for
speed only: no index is checked, and `exp` below ignores NaN, overflow and subnormals.
"""

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

kernel = njit(error_model="numpy", fastmath={"reassoc", "contract", "nsz", "arcp"})
inline = njit(error_model="numpy", fastmath={"contract"}, inline="always")


@intrinsic
def as_float(_context, _bits):
    def emit(context, builder, signature, args):
        return builder.bitcast(args[0], ir.DoubleType())

    return types.float64(types.int64), emit


@inline
def exp(x):
    """Branch-free, so that LLVM vectorises the loop around it; libm's exp stops that."""
    x = min(max(x, -708.0), 709.0)
    k = np.floor(x * 1.4426950408889634 + 0.5)
    r = x - k * 0.6931471803691238 - k * 1.9082149292705877e-10
    p = 1 / 3628800 + r * (1 / 39916800 + r * (1 / 479001600 + r * (1 / 6227020800)))
    p = 1 / 120 + r * (1 / 720 + r * (1 / 5040 + r * (1 / 40320 + r * (1 / 362880 + r * p))))
    p = 1.0 + r * (1.0 + r * (0.5 + r * (1 / 6 + r * (1 / 24 + r * p))))
    return p * as_float((np.int64(k) + 1023) << 52)


@kernel
def regression(w, X, y):
    n, d = X.shape
    total, w_b = 0.0, np.zeros(d)
    for i in range(n):  # one pass over X serves both sweeps
        residual = -y[i]
        for j in range(d):
            residual += X[i, j] * w[j]
        total += residual * residual
        for j in range(d):
            w_b[j] += residual * X[i, j]
    return 0.5 * total / n, w_b / n


@kernel
def softmax(W, X, labels):
    z = X @ W
    n, k = z.shape
    total = 0.0
    for i in range(n):
        top = z[i, 0]
        for j in range(k):
            top = max(top, z[i, j])
        for j in range(k):
            z[i, j] -= top
        total -= z[i, labels[i]]
    cells = z.ravel()  # one long loop vectorises where many short rows do not
    for i in range(cells.size):
        cells[i] = exp(cells[i])
    for i in range(n):
        row = 0.0
        for j in range(k):
            row += z[i, j]
        total += np.log(row)
        for j in range(k):
            z[i, j] /= row * n
        z[i, labels[i]] -= 1 / n
    return total / n, X.T @ z


@kernel
def rosenbrock(x):
    total, x_b = 0.0, np.zeros_like(x)
    head, tail, head_b, tail_b = x[:-1], x[1:], x_b[:-1], x_b[1:]
    for i in range(len(head)):
        t, u = tail[i] - head[i] * head[i], 1.0 - head[i]
        total += 100.0 * t * t + u * u
        head_b[i] -= 400.0 * head[i] * t + 2.0 * u
    for i in range(len(head)):
        tail_b[i] += 200.0 * (tail[i] - head[i] * head[i])
    return total, x_b


@kernel
def mixture(params, X):
    log_w, means, log_scales = params
    (k, d), n = means.shape, len(X)
    precision, offset = np.exp(-log_scales), log_w - log_scales.sum(1)
    total, p = 0.0, np.empty(k)
    offset_b, means_b, log_scales_b = np.zeros(k), np.zeros((k, d)), np.zeros((k, d))
    for i in range(n):  # points are independent, so each is reversed at once
        top, row = -np.inf, 0.0
        for a in range(k):
            square = 0.0
            for j in range(d):
                square += ((X[i, j] - means[a, j]) * precision[a, j]) ** 2
            p[a] = offset[a] - 0.5 * square
            top = max(top, p[a])
        for a in range(k):
            p[a] = exp(p[a] - top)
            row += p[a]
        total += top + np.log(row)
        for a in range(k):
            p_b = -p[a] / (row * n)
            offset_b[a] += p_b
            for j in range(d):
                z = (X[i, j] - means[a, j]) * precision[a, j]
                means_b[a, j] += p_b * z * precision[a, j]
                log_scales_b[a, j] += p_b * z * z
    w = np.exp(log_w)
    gradient = offset_b + w / w.sum(), means_b, log_scales_b - offset_b.reshape(k, 1)
    return np.log(w.sum()) - total / n, gradient


@kernel
def cluster(positions):
    n = len(positions)
    eye, total, positions_b = np.eye(n), 0.0, np.zeros_like(positions)
    for i in range(n):
        for j in range(n):
            square = eye[i, j]
            for c in range(3):
                square += (positions[i, c] - positions[j, c]) ** 2
            inverse6 = (1.0 - eye[i, j]) / (square * square * square)
            total += inverse6 * inverse6 - inverse6
            square_b = -6.0 * (2.0 * inverse6 - 1.0) * inverse6 / square
            for c in range(3):
                offset_b = 2.0 * square_b * (positions[i, c] - positions[j, c])
                positions_b[i, c] += offset_b
                positions_b[j, c] -= offset_b
    return 2.0 * total, positions_b


@inline
def populations(x, y, p):
    return p[0] * x - p[1] * x * y, p[2] * x * y - p[3] * y


@inline
def populations_b(x, y, p, p_b, dx_b, dy_b):
    p_b[0] += dx_b * x
    p_b[1] -= dx_b * x * y
    p_b[2] += dy_b * x * y
    p_b[3] -= dy_b * y
    return dx_b * (p[0] - p[1] * y) + dy_b * p[2] * y, dy_b * (p[2] * x - p[3]) - dx_b * p[1] * x


@kernel
def predator_prey(p, observed):
    """Arrays of two become pairs of scalars, and the tape is one array."""
    n = len(observed)
    dt, x, y, misfit, tape = 10.0 / n, 1.0, 1.0, 0.0, np.empty((n, 10))
    for t in range(n):
        k1, l1 = populations(x, y, p)
        x2, y2 = x + 0.5 * dt * k1, y + 0.5 * dt * l1
        k2, l2 = populations(x2, y2, p)
        x3, y3 = x + 0.5 * dt * k2, y + 0.5 * dt * l2
        k3, l3 = populations(x3, y3, p)
        x4, y4 = x + dt * k3, y + dt * l3
        k4, l4 = populations(x4, y4, p)
        tape[t, 0], tape[t, 1], tape[t, 2], tape[t, 3] = x, y, x2, y2
        tape[t, 4], tape[t, 5], tape[t, 6], tape[t, 7] = x3, y3, x4, y4
        x += dt / 6.0 * (k1 + 2.0 * k2 + 2.0 * k3 + k4)
        y += dt / 6.0 * (l1 + 2.0 * l2 + 2.0 * l3 + l4)
        tape[t, 8], tape[t, 9] = x - observed[t, 0], y - observed[t, 1]
        misfit += tape[t, 8] ** 2 + tape[t, 9] ** 2
    x_b, y_b, p_b = 0.0, 0.0, np.zeros(4)
    for t in range(n - 1, -1, -1):
        x_b += 2.0 * dt * tape[t, 8]
        y_b += 2.0 * dt * tape[t, 9]
        k_b, l_b = dt / 6.0 * x_b, dt / 6.0 * y_b
        a4, b4 = populations_b(tape[t, 6], tape[t, 7], p, p_b, k_b, l_b)
        a3, b3 = populations_b(tape[t, 4], tape[t, 5], p, p_b, 2 * k_b + dt * a4, 2 * l_b + dt * b4)
        a2, b2 = populations_b(tape[t, 2], tape[t, 3], p, p_b, 2 * k_b + dt / 2 * a3, 2 * l_b + dt / 2 * b3)
        a1, b1 = populations_b(tape[t, 0], tape[t, 1], p, p_b, k_b + dt / 2 * a2, l_b + dt / 2 * b2)
        x_b += a1 + a2 + a3 + a4
        y_b += b1 + b2 + b3 + b4
    return misfit * dt, p_b


def heat(kappa, u0, target, steps):
    # NumPy asks for huge pages and Numba's allocator does not. Page faults on a fresh tape can cost more
    # than the sweeps.
    return heat_sweeps(kappa, u0, target, np.empty((steps, *kappa.shape)))


@kernel
def heat_sweeps(kappa, u0, target, tape):
    u, (steps, n, _) = u0.copy(), tape.shape
    for t in range(steps):
        for i in range(n):
            for j in range(n):
                around = u[i + 2, j + 1] + u[i, j + 1] + u[i + 1, j + 2] + u[i + 1, j]
                tape[t, i, j] = around - 4.0 * u[i + 1, j + 1]
        for i in range(n):
            for j in range(n):
                u[i + 1, j + 1] += kappa[i, j] * tape[t, i, j]
    error = u - target
    u_b, kappa_b, row_b = 2.0 * error, np.zeros_like(kappa), np.empty_like(kappa)
    for t in range(steps - 1, -1, -1):
        for i in range(n):
            for j in range(n):
                kappa_b[i, j] += u_b[i + 1, j + 1] * tape[t, i, j]
                row_b[i, j] = u_b[i + 1, j + 1] * kappa[i, j]
        for i in range(n):
            for j in range(n):
                u_b[i + 2, j + 1] += row_b[i, j]
            for j in range(n):
                u_b[i, j + 1] += row_b[i, j]
            for j in range(n):
                u_b[i + 1, j + 2] += row_b[i, j]
            for j in range(n):
                u_b[i + 1, j] += row_b[i, j]
            for j in range(n):
                u_b[i + 1, j + 1] -= 4.0 * row_b[i, j]
    return np.sum(error * error), kappa_b


@kernel
def seidel(source, target, sweeps):
    n = len(source)
    u, tape = np.zeros((n, n)), np.empty((sweeps, n, n))
    for s in range(sweeps):
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                tape[s, i, j] = u[i, j]
                around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                u[i, j] = (around + source[i, j]) / (4.0 + u[i, j] ** 2)
    error = u - target
    u_b, source_b = 2.0 * error, np.zeros((n, n))
    for s in range(sweeps - 1, -1, -1):
        for i in range(n - 2, 0, -1):
            for j in range(n - 2, 0, -1):
                new, u[i, j] = u[i, j], tape[s, i, j]
                around_b = u_b[i, j] / (4.0 + u[i, j] ** 2)
                u_b[i, j] = -2.0 * around_b * new * u[i, j]
                source_b[i, j] += around_b
                u_b[i - 1, j] += around_b
                u_b[i + 1, j] += around_b
                u_b[i, j - 1] += around_b
                u_b[i, j + 1] += around_b
    return np.sum(error * error), source_b
