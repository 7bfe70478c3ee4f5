"""Moves imports to CuPy and renames their uses. What CuPy lacks keeps its NumPy import."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, count

import libcst as cst

from adgen.backends.cupy.names import MODULES, counterpart
from adgen.retarget.bindings import DEVICE_PACKAGES, Binding, Bindings, Clause, StarImport, Use, package_of
from adgen.retarget.result import Note
from adgen.retarget.text import SourceText


def move_imports(bindings: Bindings, text: SourceText) -> list[Note]:
    """Records the edits in `text`, and returns notes on what stays behind."""
    mover = _Mover(bindings, text)
    for binding in bindings.named:
        mover.move_binding(binding)
    for star in bindings.stars:
        mover.move_star(star)
    mover.finish()
    return mover.notes


class _Mover:
    def __init__(self, bindings: Bindings, text: SourceText) -> None:
        self.text = text
        self.meanings = bindings.meanings
        self.notes: list[Note] = []
        self.added: dict[cst.CSTNode, list[str]] = defaultdict(list)
        self.moved_from: dict[cst.ImportFrom, list[Clause]] = defaultdict(list)

    def move_binding(self, binding: Binding) -> None:
        meaning = binding.meaning or ""
        portable = sorted(
            {use for use in binding.uses if counterpart(use.dotted)}, key=lambda use: use.offset
        )
        staying = [use for use in binding.uses if not counterpart(use.dotted)]
        self._note_uses(binding.uses)
        target = counterpart(meaning)
        if not binding.uses:
            for clause in binding.clauses:
                if not counterpart(clause.imported):
                    self._note(clause.alias, f"CuPy has no {clause.imported}; the import is left as it is")
        if target is None or (staying and not portable):
            return
        if obstacle := self._obstacle(binding, mixed=bool(staying)):
            self._note(binding.clauses[0].alias, f"`{binding.name}` is left as it is: {obstacle}")
            return

        new_name = self._new_name(binding, target, keeps_old=bool(staying))
        for use in portable:
            self.text.replace(use.offset, use.offset + len(use.name), new_name)
        submodules = _submodules_to_import(portable)
        for clause in binding.clauses:
            self._move_clause(clause, binding, new_name, submodules, keeps_old=bool(staying))

    def _obstacle(self, binding: Binding, *, mixed: bool) -> str | None:
        others = {clause.meaning for clause in binding.clauses} - {binding.meaning}
        if any(package_of(other) in DEVICE_PACKAGES for other in others):
            return "the file already chooses between it and CuPy"
        if others:
            return f"it is also bound to {min(others)}"
        if binding.pinned and (mixed or binding.meaning == "scipy"):
            return "it would need a new name, but is also assigned, exported or declared global"
        if package_of(binding.meaning or "") == "scipy" and not self._is_free("cupyx", "cupyx"):
            return "the file uses the name `cupyx` for something else"
        return None

    def _is_free(self, name: str, meaning: str) -> bool:
        return self.meanings.get(name, set()) <= {meaning}

    def _new_name(self, binding: Binding, target: str, *, keeps_old: bool) -> str:
        if target == "cupyx.scipy":
            return target
        if binding.pinned or not (keeps_old or binding.name in ("np", "numpy")):
            return binding.name
        if target == "cupy":
            preferred = ["cupy", "cp"] if binding.name == "numpy" else ["cp", "cupy"]
        else:
            preferred = [f"cp_{binding.name}"]
        candidates = chain(preferred, (f"{preferred[0]}{number}" for number in count(2)))
        name = next(name for name in candidates if self._is_free(name, target))
        self.meanings[name] = {target}
        return name

    def _move_clause(
        self, clause: Clause, binding: Binding, new_name: str, submodules: list[str], *, keeps_old: bool
    ) -> None:
        added = self.added[clause.statement]
        imported = counterpart(clause.imported)
        if isinstance(clause.statement, cst.ImportFrom):
            if keeps_old or new_name != clause.name:
                added.append(_from_import(imported or "", new_name))
            else:
                self.moved_from[clause.statement].append(clause)
            added += [f"import {module}" for module in submodules if module.startswith(f"{imported}.")]
            return

        if new_name == "cupyx.scipy":
            # `import scipy.special, scipy.fft` binds one name twice; each clause brings its own modules.
            claimed = {counterpart(other.imported) for other in binding.clauses if other is not clause}
            own = [module for module in submodules if module == imported or module not in claimed]
            items = own or [imported or new_name]
        elif clause.binds_package:
            items = [imported or "cupy"] if new_name == "cupy" else [f"cupy as {new_name}"]
        else:
            item = new_name if new_name == imported else f"{imported} as {new_name}"
            items = [item, *(module for module in submodules if module != imported)]

        if imported is None and any(counterpart(other.imported) for other in binding.clauses):
            return
        if not keeps_old and imported is not None:
            self._replace_clause(clause, items.pop(0))
        added += [f"import {item}" for item in items]

    def _replace_clause(self, clause: Clause, item: str) -> None:
        module, _, name = item.partition(" as ")
        if name and clause.alias.asname:
            self.text.replace_node(clause.alias.name, module)
            self.text.replace_node(clause.alias.asname.name, name)
        else:
            self.text.replace(*self._span(clause.alias), item)

    def move_star(self, star: StarImport) -> None:
        target = counterpart(star.module)
        if target is None or star.statement.module is None:
            self._note(star.statement, f"CuPy has no {star.module}; the import is left as it is")
            return
        self._note_uses(star.uses)
        self.text.replace_node(star.statement.module, target)
        lacking = {use.name for use in star.uses if not counterpart(f"{star.module}.{use.name}")}
        if lacking:
            self.added[star.statement].append(f"from {star.module} import {', '.join(sorted(lacking))}")

    def finish(self) -> None:
        for statement, clauses in self.moved_from.items():
            assert statement.module is not None and not isinstance(statement.names, cst.ImportStar)
            module = counterpart(clauses[0].imported.rpartition(".")[0]) or ""
            moved = [alias for alias in statement.names if any(alias is clause.alias for clause in clauses)]
            if len(moved) == len(statement.names):
                self.text.replace_node(statement.module, module)
                continue
            items = ", ".join(_spelling(alias.evaluated_name, alias.evaluated_alias) for alias in moved)
            self.added[statement].insert(0, f"from {module} import {items}")
            for start, end in self._spans_to_delete(list(statement.names), moved):
                self.text.replace(start, end, "")
        for anchor, new_statements in self.added.items():
            for new_statement in dict.fromkeys(new_statements):
                self.text.insert_before(anchor, new_statement)

    def _spans_to_delete(
        self, aliases: list[cst.ImportAlias], moved: list[cst.ImportAlias]
    ) -> Iterator[tuple[int, int]]:
        """Each moved item with the separator on one side of it, but never a comment."""
        has_comments = "#" in self.text.original[self._span(aliases[0])[0] : self._span(aliases[-1])[1]]
        last_kept = max(position for position, alias in enumerate(aliases) if alias not in moved)
        for position, alias in enumerate(aliases):
            if alias not in moved:
                continue
            start, end = self._span(alias)
            if has_comments:
                yield start, end
                if isinstance(alias.comma, cst.Comma):
                    yield self.text.start(alias.comma), self.text.end(alias.comma)
            elif position < last_kept:
                yield start, self._span(aliases[position + 1])[0]
            else:
                yield self._span(aliases[position - 1])[1], end

    def _span(self, alias: cst.ImportAlias) -> tuple[int, int]:
        return self.text.start(alias.name), self.text.end((alias.asname or alias).name)

    def _note(self, node: cst.CSTNode, message: str) -> None:
        self.notes.append(self.text.note(self.text.start(node), message))

    def _note_uses(self, uses: list[Use]) -> None:
        for use in uses:
            if use.dotted in MODULES:
                message = f"{use.dotted} is used as a value; what is called through it is not checked"
            elif counterpart(use.dotted) is None and package_of(use.dotted.partition(".")[2]) != "typing":
                message = f"CuPy has no {use.dotted}; it is left as it is, and will not work on device arrays"
            else:
                continue
            self.notes.append(self.text.note(use.offset, message))


def _submodules_to_import(uses: list[Use]) -> list[str]:
    """SciPy loads its subpackages on first use, but cupyx.scipy does not."""
    modules = set()
    for use in uses:
        module = use.dotted
        while module not in MODULES:
            module = module.rpartition(".")[0]
        if module.startswith("scipy."):
            modules.add(f"cupyx.{module}")
    return sorted(modules)


def _spelling(name: str, alias: str | None) -> str:
    return name if alias in (None, name) else f"{name} as {alias}"


def _from_import(dotted: str, name: str) -> str:
    module, _, member = dotted.rpartition(".")
    return f"from {module} import {_spelling(member, name)}"
