"""The templates that random programs are made of. To cover another construct, add one here.

Values have a kind, which fixes their shape:

    S scalar    V (n,)    T (n - 1,)    W (3,)    M (n, 3)    N (3, n)

X stands for any one kind throughout a template, and A for any one kind of array. Braces mark holes:

    {V}       an expression                 {!V}      one that is safe to store again and again
    {+V}      one that owns its memory      {@V}      a place: a variable, an item or an attribute
    {=V}      a place that may be rebound   {a=@V}    a place, called {a} from here on; also {a==V}
    {a}       a new local name              {a:V}     one that the code after it may use
    {^a}      a new module-level name       {block}   statements
    {i} {j}   indices below n and below 3   {c}       a small constant
    {if}      a condition                   {rarely}  one that seldom holds
    {digest}  a scalar that depends on the recent places; {total}, on nearly all of them
    {result}  what the enclosing function returns

Lines that start with `#` tell the generator what the code after them may use: `#place KIND TEXT`,
`#fixed KIND TEXT` (a place that cannot be rebound), `#value KIND TEMPLATE`, `#index NAME`, `#do TEMPLATE`
(a statement) and `#returns TEMPLATE`. What comes before `---` goes to the top level of the module.

Each table has two halves: PLAIN keeps to what should get the static form, and DYNAMIC has the rest.
"""

import textwrap


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


def paragraphs(text):
    return textwrap.dedent(text).strip().split("\n\n")


def by_kind(text):
    table = {kind: [] for kind in "SVTWMNXA"}
    for line in lines(text):
        table[line[0]].append(line[2:])
    return table


# These keep a value from growing, and are steep enough near 1 not to hide an error.
SQUASHES = ["np.sin", "np.sin", "np.tanh", "np.arctan"]

# A leading `~` marks a result that can be larger than its operands.
PLAIN_EXPRESSIONS = by_kind("""
    X ~{X} + {X}
    X ~{X} - {S}
    X ~{X} * {X}
    X ~{X} * {X}
    X ~{S} * {X}
    X ~{X} ** 2
    X ~{X} + {c}
    X {c} * {X}
    X -{X}
    X 0.5 * ({X} - {X})
    X {X} * np.cos({X})
    X {X} / (1.5 + np.sin({X}))
    X {X} / (1 + {S} ** 2)
    X np.sin({X})
    X np.cos({X})
    X np.tanh({X})
    X np.exp(np.sin({X}) - 0.5)
    X np.log(1.0 + {X} ** 2)
    X np.sqrt(0.5 + {X} ** 2)
    X (1.2 + 0.5 * np.sin({X})) ** np.cos({S})
    X np.abs({X} - 0.137)
    X np.maximum({X}, {X} - 0.173)
    X np.minimum({X}, 0.419)
    X {X} if {if} else {X}
    A np.where({A} > 0.113, {A}, {S})
    A np.clip({A}, -0.613, 0.719)
    A {A}[::-1]
    A {A}.copy()
    S {V}[{i}]
    S {@V}[{i}]
    S {@W}[{j}]
    S {M}[{i}, {j}]
    S {@M}[{i}][{j}]
    S ~np.sum({A})
    S ~{A}.sum() / n
    S np.mean({A})
    S np.max({A})
    S ~{V} @ {V}
    S ~np.dot({W}, {W})
    S math.sin({S})
    S float({S})
    S max({S}, {S} - 0.173)
    V {M}[:, {j}]
    V {N}[{j}]
    V ~{M} @ {W}
    V ~{W} @ {N}
    V ~{M}.sum(axis=1)
    V ~np.cumsum({V})
    V np.roll({V}, 1)
    V {V}[np.arange(n) // 2]
    V np.concatenate(({T}, {W}[:1]))
    T {V}[1:]
    T {V}[:-1]
    T ~np.diff({V})
    W {M}[{i}]
    W {V}[:3]
    W {V}[-3:]
    W ~{V} @ {M}
    W np.mean({M}, axis=0)
    W np.array([{S}, {S}, {c}])
    M {N}.T
    M {N}.reshape(n, 3)
    M ~{V}[:, None] * {W}
    M ~{M} + {W}
    M ~np.outer({V}, {W})
    M ~{M} - {M}.mean(axis=1, keepdims=True)
    N {M}.T
    N ~{N} * {V}
    N np.stack([{V}, {V}, {V}])
""")

DYNAMIC_EXPRESSIONS = by_kind("""
    X wave({X})
    X numpy.cos({X})
    X (lambda {a}, {b}={X}: {a} * np.cos({b}))({X})
    X ~sum([{X}, {X}])
    X ~functools.reduce(operator.mul, [{X}, {X}, {S}])
    X ~functools.reduce(lambda {a}, {b}: np.sin({a}) + {b}, {W}, {X})
    X [{X}, {X}][int({if})]
    X dict(left={X}, right={X})["left" if {if} else "right"]
    X copy.deepcopy({X})
    S ~sum({a} * {b} for {a}, {b} in zip({V}, {V}))
    S ~sum({a} for {a} in {V} if {a} > 0.113)
    S ~math.prod({W})
    S sorted({V})[1]
    S min({V}, key=lambda {a}: abs({a} - 0.137))
    S {V}[{i}].item()
    S ({if} and {S}) or {c}
    V np.array([np.sin({a}) * {S} for {a} in {V}])
    V np.array(list(map(math.sin, {V})))
    V np.array({V}.tolist())
    W np.array([{a} @ {V} / n for {a} in {N}])
""")

# What to use where few places have the kind, or none. Every scope has a V.
FALLBACKS = {
    "S": "{@V}[{i}]",
    "T": "{@V}[1:]",
    "W": "{@V}[:3]",
    "M": "np.outer(np.sin({@V}), {@V}[:3])",
    "N": "np.outer({@V}[:3], np.cos({@V}))",
}

# The weights differ by position, so that an entry in the wrong place shows.
PROBES = {
    "S": "np.sin({})",
    "V": "np.sin({}) @ np.cos(np.arange(n))",
    "T": "np.sum(np.sin({}) / np.arange(1, n))",
    "W": "np.sin({}) @ WEIGHTS",
    "M": "np.sum(np.sin({} @ WEIGHTS) / np.arange(1, n + 1))",
    "N": "np.sum(np.sin(WEIGHTS @ {}) / np.arange(1, n + 1))",
}

# Thresholds are odd numbers, which no value hits by construction.
CONDITIONS = lines("""
    {S} > 0.113
    {S} < 0.317
    {S} > {S} + 0.0171
    {i} % 2 == 0
    {i} > 1
    n > 4
    -0.419 < {S} < 0.613
    {S} > 0.113 and {i} != 1
    {S} < -0.211 or not {S} < 0.523
""")
RARE_CONDITIONS = ["np.sin(7.0 * {S} + 0.3) > 0.8", "{i} == 2 and {S} > 0.113"]

PLAIN_SIMPLE = lines("""
    {a:X} = {!X}
    {a:X} = {!X}
    {a:S} = {!S}
    {a:A} = {+A}
    {a:X} = {@X}
    {a:A} = np.zeros_like({@A})
    {a:V} = np.ones(n)
    {a:S} = 0.0
    {a:A} = {@A}[::-1]
    {a:T} = {@V}[1:]
    {a:W} = {@V}[1:4]
    {a:V} = {@M}[:, {j}]
    {a:W} = {@M}[{i}]
    {a:N} = {@M}.T
    {a:X}, {b:S} = {!X}, {!S}
    {a:S}, {b:S}, {d:S} = {!W}
    {=X} = {!X}
    {=X} = {!X}
    {=S} = {!S}
    {a==X} = np.sin({a} * {X})
    {a==X}, {b==X} = {b}, {a}
    {=X} += 0.3 * {!X}
    {=S} += 0.3 * {!S}
    {=X} -= 0.3 * {!S}
    {=X} *= np.cos({X})
    {=X} /= 1.5 + 0.5 * np.sin({S})
    {@A}[:] = {!A}
    {@A}[...] *= np.cos({A})
    {@V}[{i}] = {!S}
    {@V}[{i}] += 0.3 * {!S}
    {@W}[{j}] *= np.cos({S})
    {@V}[1:] = {!T}
    {@V}[:-1] -= 0.3 * {!T}
    {@V}[::2] = {!S}
    {a=@V}[1:] = {a}[:-1]
    {a=@V}[1:-1] = 0.5 * ({a}[2:] + {a}[:-2])
    {a=@V}[0], {a}[{i}] = {a}[-1], {a}[0]
    {@M}[{i}, {j}] = {!S}
    {@M}[{i}][{j}] += 0.3 * {!S}
    {@M}[{i}] = {!W}
    {@M}[:, {j}] *= np.cos({V})
    {@M}[1:] += 0.3 * {!W}
    {@N}[{j}, 1:] = {!T}
""")

DYNAMIC_SIMPLE = lines("""
    {@V}[np.arange(n) // 2] = {!V}
    {@V}[np.arange(n) // 2] += 0.3 * {!V}
    np.add.at({@V}, np.arange(n) // 2, 0.3 * {!V})
    {@A}[{A} > 0.113] = {!S}
    {@A}[{A} < 0.317] *= np.cos({S})
    np.sin({A}, out={@A})
    np.multiply({a=@A}, np.cos({A}), out={a})
    np.copyto({@A}, {!A})
    {@A}.fill({!S})
    {a:A} = {@A} if {if} else {@A}
    {a:X} = {b:X} = {!X}
    {a:X} = np.sin({b:X} := {!X}) * {b}
    {a:S}, *{b} = {!V}
    assert np.all(np.isfinite({X})), "diverged"
    print("reached", {i}, {if})
""")

IN_LOOPS = ["if {if}:\n    continue", "if {rarely}:\n    break", "if {if}:\n    {block}\n    break"]
IN_FUNCTIONS = ["if {rarely}:\n    return {result}"]

PLAIN_COMPOUND = paragraphs("""
    if {if}:
        {block}

    if {if}:
        {block}
    else:
        {block}

    if {if}:
        {a} = {!X}
    elif {if}:
        {block}
        {a} = {!X}
    else:
        {a} = {@X}
    #place X {a}

    for {k} in range(n):
        #index {k}
        {block}

    for {k} in range(1, n):
        #index {k}
        {a=@V}[{k}] = np.sin({a}[{k} - 1] + {S})
        {block}

    for {k} in range(n - 1, 0, -2):
        #index {k}
        {block}

    for {k} in range({i}):
        #index {k}
        {block}

    {a:X} = {+X}
    for {k} in range(3):
        #index {k}
        {block}
        {a} = np.sin({a} + {X})

    {a} = np.empty(n)
    for {k} in range(n):
        #index {k}
        {a}[{k}] = {!S}
    #place V {a}

    for {a:S} in {V}:
        {block}

    for {k}, {a:W} in enumerate({@M}):
        #index {k}
        {block}

    {k} = 0
    while {k} < 3 and {if}:
        {k} += 1
        #index {k}
        {block}

    {k} = 0
    while True:
        {k} += 1
        if {k} > 3:
            break
        #index {k}
        {block}

    {a:A}, {b:A} = {+A}, {+A}
    for {k} in range(3):
        {b}[:] = np.sin({a} + {A})
        {a}, {b} = {b}, {a}

    {a} = ({!X}, {!S})
    #fixed X {a}[0]
    #fixed S {a}[1]

    {a} = {"gain": {!S}, "state": {!A}}
    #place S {a}["gain"]
    #place A {a}["state"]

    def {g}({p:X}):
        #returns {!X}
        {block}
        return {!X} * np.cos({digest})
    #value X {g}({X})
    {a:X} = {g}({X})

    def {^g}({v:V}, {p:X}):
        n = len({v})
        #returns {!X}
        {block}
        return {!X} * np.cos({digest})
    ---
    #value X {g}({V}, {X})
    {a:X} = {g}({V}, {X})

    def {^g}({v:V}, {p:X}, {q:S}=0.7):
        n = {v}.shape[0]
        {block}
        return {!X}, np.sin({digest})
    ---
    #value X {g}({V}, {X})[0]
    {a:X}, {b:S} = {g}({V}, {X}, {q}={S})

    def {^g}({v:V}, {p:A}):
        n = {v}.size
        {block}
        {p}[:] = np.sin({p} + {digest})
    ---
    #do {g}({V}, {@A})
    {g}({@V}, {@A})
""")

DYNAMIC_COMPOUND = paragraphs("""
    for {a:S}, {b:S} in zip({V}, reversed({V})):
        {block}

    for {k} in reversed(range(n)):
        #index {k}
        if {rarely}:
            break
        {block}
    else:
        {block}

    for {a:A} in [{@A}, {@A}]:
        {a} *= np.cos({S})
        {block}

    match {i}:
        case 0:
            {block}
        case 1 | 2 if {if}:
            {block}
        case _:
            {=X} = {!X}

    match ({!X}, {i}):
        case ({a:X}, 1):
            {block}
        case ({b:X}, _):
            {block}

    try:
        {block}
        if {if}:
            raise ValueError("out of range")
        {block}
    except ValueError:
        {block}

    try:
        {block}
    finally:
        {@A}[0] *= np.cos({S})

    with np.errstate(all="ignore"):
        {block}

    {a} = {!X}
    {b:X} = {a} * np.cos({a})
    del {a}

    {a} = [{!X}]
    #place X {a}[-1]
    #place X {a}[0]
    #do {a}.append({!X})
    for {k} in range(n):
        if {if}:
            {a}.append(np.sin({a}[-1] + {X}))
    {b:X} = sum({a}) / len({a})

    {a} = [{!X}, {!X}, {@X}]
    {a}.insert(1, {a}.pop())
    #place X {a}[1]
    #do {a}.reverse()
    {b:X} = {a}.pop(0)

    {a} = dict(first={!X})
    for {k} in range(3):
        {a}[{k} % 2] = {a}.get({k} % 2, 0.5) * np.cos({X})
    #place X {a}[0]
    for {k}, {b:X} in list({a}.items()):
        {block}

    {a:X} = {!X}
    def {g}({p:S}):
        nonlocal {a}
        {a} = np.sin({a} + {p})
        {block}
        return {a}
    #value X {g}({S})
    {g}({S})

    {g} = lambda {p}: np.sin({p} * {@S})
    #value X {g}({X})
    {=S} = {!S}
    {a:X} = {g}({X})

    {g} = np.sin if {if} else np.tanh
    #value X {g}({X})
    {a:X} = {g}({X})

    def {g}({p:X}):
        for {k} in range(3):
            {p} = np.sin({p} + {X})
            yield {p}
    for {a:X} in {g}({X}):
        {block}

    def {^g}({p}):
        while True:
            {p} = np.sin({p}) + 0.3
            yield {p}
    ---
    {a} = {g}({X})
    #value X next({a})
    {b:X} = next({a}) * np.cos(next({a}))

    def {^g}({v:V}, {p:X}, {k}):
        n = len({v})
        if {k} == 0:
            return {p}
        {block}
        return np.sin({g}({v}, {!X}, {k} - 1) + {p})
    ---
    {a:X} = {g}({V}, {X}, 2)

    def {^g}(*{p}, **{q}):
        return np.sin(sum({p}) * {q}.get("scale", 0.5))
    ---
    #value X {g}({X}, {X})
    {a:X} = {g}(*[{X}, {S}], **dict(scale={S}))

    def {^g}({v:V}, {p:X}, *, {q:S}):
        n = len({v})
        {block}
        return {!X} * np.cos({q} + {digest})
    ---
    {h} = functools.partial({g}, {V}, {q}={S})
    #value X {h}({X})
    {a:X} = {h}({X})

    def {^h}(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return 0.8 * function(*args, **kwargs)
        return wrapper
    @{h}
    def {^g}({v:V}, {p:X}):
        n = len({v})
        {block}
        return {!X} * np.cos({digest})
    ---
    #value X {g}({V}, {X})
    {a:X} = {g}({V}, {X})

    def {^g}({p}):
        def inner({q}):
            return np.sin({p} * {q})
        return inner
    ---
    {h} = {g}({X})
    #value X {h}({S})
    {a:X} = {h}({X})

    class {^g}:
        def __init__(self, state, gain):
            self.state = state
            self.gain = gain
        @property
        def level(self):
            return np.sin(self.gain * self.state)
        def step(self, {v:V}):
            n = len({v})
            #place X self.state
            #place S self.gain
            {block}
            self.state = np.sin(self.state + {digest})
    ---
    {a} = {g}({!X}, {!S})
    #place X {a}.state
    #place S {a}.gain
    #value X {a}.level
    #do {a}.step({V})
    {a}.step({V})

    class {^g}:
        def __init__(self, weight):
            self.weight = weight
        def __call__(self, {p}):
            return np.tanh(self.weight * {p})
    class {^h}({g}):
        def __init__(self, weight, bias):
            super().__init__(weight)
            self.bias = bias
        def __call__(self, {p}):
            return super().__call__({p} + self.bias)
    ---
    {a} = [{g}({!X}), {h}({!X}, {!S})]
    #place X {a}[1].weight
    #value X {a}[{i} % 2]({X})
    {b:X} = {!X}
    for {k} in {a}:
        {b} = {k}({b})

    @dataclasses.dataclass
    class {^g}:
        first: object
        second: float = 0.5
        def __post_init__(self):
            self.second = np.cos(self.second)
        def __add__(self, other):
            return {g}(0.5 * (self.first + other.first), self.second * other.second)
        def __rmul__(self, factor):
            return dataclasses.replace(self, first=factor * self.first)
    ---
    {a} = {g}({!X}, {S}) + math.sin({S}) * {g}({!X})
    #place X {a}.first
    #place S {a}.second

    {^g} = collections.namedtuple("{g}", "position speed")
    ---
    {a} = {g}({!X}, speed={!S})
    #fixed X {a}.position
    #fixed S {a}.speed
    {b:X}, {d:S} = {a}._replace(speed={!S})

    @contextlib.contextmanager
    def {^g}({p}, {q}):
        {p} *= {q}
        try:
            yield {p}[::-1]
        finally:
            {p} += 0.1 * {q}
    ---
    with {g}({@A}, np.cos({S})) as {a:A}:
        {block}
""")

LOCAL_NAMES = list("abcdeghkpqruvz")
# Builtins that no template calls, and names that derivative code might want for itself.
AWKWARD_NAMES = "x_b x_d s_b a_b a_d out_b tape stack shadow result t _t0 t1 id type tuple slice adgen θ"

# A program gets the lines whose name it uses.
PRELUDE = {
    name: f"import {name}"
    for name in ("collections", "contextlib", "copy", "dataclasses", "functools", "math", "operator", "numpy")
} | {
    "np": "import numpy as np",
    "wave": "from numpy import sin as wave",
    "WEIGHTS": "WEIGHTS = np.array([0.7, -0.4, 0.2])",
}

# Parameters that a program may have after `x`: the places in each, and how to draw it.
PARAMETERS = {
    "s": ({"s": "S"}, "rng.uniform(-1, 1)"),
    "y": ({"y": "V"}, "rng.uniform(-1, 1, n)"),
    "w": ({"w": "W"}, "rng.uniform(-1, 1, 3)"),
    "grid": ({"grid": "M"}, "rng.uniform(-1, 1, (n, 3))"),
    "pair": ({"pair[0]": "W", "pair[1]": "S"}, "[rng.uniform(-1, 1, 3), rng.uniform(-1, 1)]"),
    "params": (
        {"params['bias']": "V", "params['rate']": "S"},
        "dict(bias=rng.uniform(-1, 1, n), rate=rng.uniform(-1, 1))",
    ),
}
RESULTS = ["{total}"] * 6 + ["{V} * np.cos({total})", "({total}, {M})"]
