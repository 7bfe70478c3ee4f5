"""Fills in the grammar's templates, to give a module with `f` and `f_case`, as in `tests/programs`."""

import ast
import itertools
import random
import re
from dataclasses import dataclass, field, replace

from random_programs import grammar

KINDS = "SSSVVVVTWMMN"
HOLE = re.compile(r"\{([\w:=@!+^]+)\}")
MAX_NESTING = 3
# The parts of a scope that statements add to.
GROWING = ("places", "values", "actions", "indices")


@dataclass(frozen=True)
class Place:
    text: str
    kind: str
    rebindable: bool = True


@dataclass
class Scope:
    """What the code at one point may use."""

    taken: set = field(default_factory=set)
    places: list = field(default_factory=list)
    values: list = field(default_factory=list)
    actions: list = field(default_factory=list)
    indices: list = field(default_factory=list)
    returns: str | None = None
    in_loop: bool = False
    nesting: int = 0

    def copy(self):
        return replace(self, **{name: list(getattr(self, name)) for name in GROWING})

    def inside(self, header):
        """The scope of the block that follows a line such as `for ...:`."""
        inner = self.copy()
        keyword = header.split()[0]
        if keyword in ("for", "while"):
            inner.in_loop = True
        elif keyword == "def":
            inner.in_loop, inner.returns = False, None
            # Rebinding an outer variable would make it a local one.
            inner.places = [replace(p, rebindable=False) if p.text.isidentifier() else p for p in self.places]
        return inner


class Inapplicable(Exception):
    """A template needs a place that the scope lacks."""


def is_plain(seed):
    """Whether the program keeps to what should get the static form."""
    return seed % 2 == 0


def generate(seed):
    return Generator(seed).module()


class Generator:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.dynamic_share = 0.0 if is_plain(seed) else 0.4
        self.statements_left = self.rng.randint(4, 20)
        self.definitions = []
        self.numbers = itertools.count(1)
        self.has_grown = False

    def module(self):
        rng = self.rng
        names = rng.sample(list(grammar.PARAMETERS), rng.randint(1, 3))
        draws = {"x": "rng.uniform(-1, 1, n)"} | {name: grammar.PARAMETERS[name][1] for name in names}
        scope = Scope(taken=set(draws), places=[Place("x", "V")], returns=rng.choice(grammar.RESULTS))
        for name in names:
            scope.places += [Place(*entry) for entry in grammar.PARAMETERS[name][0].items()]
        body = ["n = len(x)"]
        while self.statements_left > 0:
            body += self.statement(scope)
        body.append(f"return {self.fill(scope.returns, scope)}")
        wrt = [name for name in draws if rng.random() < 0.7] or ["x"]
        arguments = ", ".join(f"{name}={draw}" for name, draw in draws.items())
        function = [f"def f({', '.join(draws)}):", *indented(body)]
        case = ["def f_case(rng, n):", f"    return dict({arguments}), {wrt}"]
        text = "\n".join([*self.definitions, *function, *case])
        words = set(re.findall(r"\w+", text))
        prelude = [line for name, line in grammar.PRELUDE.items() if name in words]
        return ast.unparse(ast.parse("\n".join([*prelude, text]))) + "\n"

    def pick(self, plain, dynamic):
        return self.rng.choice(dynamic if dynamic and self.rng.random() < self.dynamic_share else plain)

    def statement(self, scope):
        self.statements_left -= 1
        while True:
            try:
                return self.expand(self.statement_template(scope), scope)
            except Inapplicable:
                continue

    def statement_template(self, scope):
        rng = self.rng
        if scope.nesting < MAX_NESTING and self.statements_left > 0:
            if scope.in_loop and rng.random() < 0.2:
                return rng.choice(grammar.IN_LOOPS)
            if scope.returns and rng.random() < 0.05:
                return rng.choice(grammar.IN_FUNCTIONS)
            if rng.random() < 0.4:
                return self.pick(grammar.PLAIN_COMPOUND, grammar.DYNAMIC_COMPOUND)
        if scope.actions and rng.random() < 0.15:
            return rng.choice(scope.actions)
        return self.pick(grammar.PLAIN_SIMPLE, grammar.DYNAMIC_SIMPLE)

    def block(self, outer):
        scope = outer.copy()
        scope.nesting += 1
        lines = [line for _ in range(self.rng.randint(1, 3)) for line in self.statement(scope)]
        if len(scope.places) > len(outer.places):
            # Otherwise the block's own variables would be dead code.
            sink = self.place(outer, self.rng.choice([place.kind for place in outer.places]))
            if sink.kind == "S" and not sink.rebindable:
                sink = self.place(outer, "V")
            target = sink.text if sink.rebindable else f"{sink.text}[:]"
            lines.append(f"{target} += 0.2 * {self.probes(scope.places[len(outer.places) :])}")
        return lines

    def expand(self, template, scope):
        """The lines of a statement. The scope gains what they define, unless the template is inapplicable."""
        template = self.with_kinds(template)
        definition, _, use = template.rpartition("---\n")
        labels, trial = {}, scope.copy()
        top = self.lines(definition, Scope(nesting=scope.nesting), labels)
        lines = self.lines(use, trial, labels)
        self.definitions += top
        for name in GROWING:
            setattr(scope, name, getattr(trial, name))
        return lines

    def with_kinds(self, template):
        kinds = {"X": self.rng.choice(KINDS), "A": self.rng.choice(KINDS.replace("S", ""))}
        return re.sub(r"\b[XA]\b", lambda match: kinds[match[0]], template)

    def lines(self, template, scope, labels):
        scopes, lines = [scope], []
        for line in template.splitlines():
            text = line.lstrip()
            level = (len(line) - len(text)) // 4
            del scopes[level + 1 :]
            scope = scopes[level]
            if text.startswith("#"):
                self.declare(HOLE.sub(lambda hole: labels.get(hole[1], hole[0]), text), scope)
            elif text == "{block}":
                lines += indented(self.block(scope), level)
            else:
                declared = []
                lines += indented([self.fill(text, scope, labels, declared)], level)
                if text.endswith(":"):
                    scopes.append(scope.inside(text))
                scopes[-1].places += declared
        return lines

    def declare(self, directive, scope):
        match directive.split(maxsplit=2):
            case ["#place" | "#fixed" as word, kind, text]:
                scope.places.append(Place(text, kind, rebindable=word == "#place"))
            case ["#value", kind, template]:
                scope.values.append((kind, template))
            case ["#index", name]:
                scope.indices.append(name)
            case ["#do", *words]:
                scope.actions.append(" ".join(words))
            case ["#returns", *words]:
                scope.returns = " ".join(words)
            case _:
                raise ValueError(f"unknown directive: {directive}")

    def fill(self, template, scope, labels=None, declared=None, depth=2):
        labels = {} if labels is None else labels
        return HOLE.sub(lambda hole: self.hole(hole[1], scope, labels, declared, depth), template)

    def hole(self, hole, scope, labels, declared, depth):
        rng = self.rng
        match re.split(r"([:=@!+^])", hole, maxsplit=1):
            case [kind] if kind.isupper():
                return self.expression(kind, scope, depth)
            case ["", "!", kind]:
                return self.bounded(kind, scope, depth)
            case ["", "+", kind]:
                return f"np.cos({self.expression(kind, scope, depth)})"
            case ["", "@" | "=" as sign, kind]:
                return self.place(scope, kind, rebindable=sign == "=").text
            case ["", "^", label]:
                labels[label] = f"part{next(self.numbers)}"
            case [label, "=", wanted]:
                labels[label] = self.hole(wanted, scope, labels, declared, depth)
            case [label, ":", kind]:
                labels[label] = self.new_name(scope)
                declared.append(Place(labels[label], kind))
            case ["i"]:
                return rng.choice(scope.indices * 5 + ["0", "1", "2", "(n - 1)", "-1"])
            case ["j"]:
                return rng.choice([f"{index} % 3" for index in scope.indices] * 2 + ["0", "1", "-1"])
            case ["c"]:
                return rng.choice(["0.3", "0.7", "0.9", "(-0.6)"])
            case ["if" | "rarely" as word]:
                conditions = grammar.CONDITIONS if word == "if" else grammar.RARE_CONDITIONS
                conditions = [text for text in conditions if scope.indices or "{i}" not in text]
                return f"({self.fill(rng.choice(conditions), scope, depth=0)})"
            case ["digest"]:
                return self.probes(scope.places[-2:])
            case ["total"]:
                return self.probes([place for place in scope.places if rng.random() < 0.85] or scope.places)
            case ["result"]:
                return self.fill(scope.returns.replace("{total}", "{digest}"), scope)
            case [label]:
                if label not in labels:
                    labels[label] = self.new_name(scope)
        return labels[label]

    def new_name(self, scope):
        awkward = self.rng.random() < 0.2
        name = self.rng.choice(grammar.AWKWARD_NAMES.split() if awkward else grammar.LOCAL_NAMES)
        if name in scope.taken:
            name = next(f"{name}{k}" for k in itertools.count(2) if f"{name}{k}" not in scope.taken)
        scope.taken.add(name)
        return name

    def place(self, scope, kind, rebindable=False):
        fitting = [p for p in scope.places if p.kind == kind and (p.rebindable or not rebindable)]
        if not fitting:
            raise Inapplicable
        # Favouring recent places makes long chains of dependence.
        return self.rng.choices(fitting, weights=range(1, len(fitting) + 1))[0]

    def probes(self, places):
        return f"({' + '.join(grammar.PROBES[place.kind].format(place.text) for place in places)})"

    def bounded(self, kind, scope, depth):
        self.has_grown = False
        text = self.expression(kind, scope, depth)
        if self.has_grown and (scope.nesting or scope.in_loop or self.rng.random() < 0.6):
            return f"{self.rng.choice(grammar.SQUASHES)}({text})"
        return text

    def expression(self, kind, scope, depth):
        while depth > 0 and self.rng.random() < 0.4 * depth + 0.05:
            template = self.with_kinds(self.expression_template(kind, scope))
            self.has_grown |= template.startswith("~")
            try:
                return f"({self.fill(template.lstrip('~'), scope, depth=depth - 1)})"
            except Inapplicable:
                continue
        # With few places of the kind, always using them would give `a > a + 0.0171` and the like.
        count = sum(place.kind == kind for place in scope.places)
        if kind == "V" or self.rng.random() < count / (count + 0.5):
            return self.place(scope, kind).text
        return self.fill(grammar.FALLBACKS[kind], scope)

    def expression_template(self, kind, scope):
        calls = [template for result, template in scope.values if result == kind]
        if calls and self.rng.random() < 0.25:
            return self.rng.choice(calls)
        if self.rng.random() < self.dynamic_share / 3:
            table = grammar.DYNAMIC_EXPRESSIONS
        else:
            table = grammar.PLAIN_EXPRESSIONS
        general = table["X"] + (table["A"] if kind != "S" else [])
        if table[kind] and self.rng.random() < 0.4:
            return self.rng.choice(table[kind])
        return re.sub(r"\b[XA]\b", kind, self.rng.choice(general))


def indented(lines, levels=1):
    return ["    " * levels + line for line in lines]
