"""From options to the text of a derivative module."""

import copy
from dataclasses import dataclass, field
from pathlib import Path

from adgen.backends.line_map import LineMap
from adgen.backends.module import Module
from adgen.backends.python.statements import comment, docstring, indented
from adgen.errors import DifferentiationError, NoRule, NotStatic
from adgen.modules import type_specs
from adgen.modules.entry import EntryWriter
from adgen.modules.files import Project
from adgen.modules.options import Options, UsageError, error_in, header, unknown_name
from adgen.modules.running import sample_arguments
from adgen.modules.static import derive_static
from adgen.modules.targets import Definition, Target, definitions, make_target, parameters_of
from adgen.pipeline import write_function
from adgen.specialise import new_module


@dataclass
class Generated:
    text: str = ""
    notes: list[str] = field(default_factory=list)  # on what was left out, or left to run time
    line_map: LineMap = field(default_factory=LineMap)


def generate(options: Options, folder: Path) -> Generated:
    """The module for `options`, to be kept in `folder`."""
    project, generated = Project(options.file, options.module), Generated()
    chosen = chosen_functions(project, options)
    sample = sample_arguments(project, options.example) if options.example else {}
    module, names = new_module(options.backend or "numpy"), []
    failures: list[Exception] = []
    for name, node in chosen.items():
        try:
            target = make_target(project.main, name, node, options, sample)
            module = _with_derivative(module, project, target, options, generated.notes)
            module.finish_entry()
            names.append(target.derivative_name)
        except (DifferentiationError, UsageError) as error:
            if options.functions:
                raise
            failures.append(error)
            generated.notes.append(f"left out `{name}`: {str(error).splitlines()[0]}")
    if not names:
        raise min(failures, key=lambda error: isinstance(error, UsageError))
    for name in names:
        if name in module.helpers or names.count(name) > 1:
            raise error_in(options.file, f"the module would define `{name}` twice", "Rename the function.")
    generated.text = module.text(header(options, folder, project.sources_hash()))
    generated.line_map = module.line_map
    return generated


def chosen_functions(project: Project, options: Options) -> dict[str, Definition]:
    known = definitions(project.main.source.tree.body)
    for name in options.functions:
        if name not in known:
            raise unknown_name(f"{options.file} has no function", name, known)
    chosen = {name: known[name] for name in options.functions} or {
        name: node
        for name, node in known.items()
        if "." not in name and not name.startswith("_") and parameters_of(node) and name != options.example
    }
    if not chosen:
        remedy = "Name a method or a private function with -f."
        raise error_in(options.file, "it has no public function with parameters", remedy)
    parameters = dict.fromkeys(each.arg for node in chosen.values() for each in parameters_of(node))
    for name, _ in map(type_specs.from_option, options.types):
        if name not in parameters:
            raise unknown_name(f"--type: {options.file} has no parameter", name, parameters)
    return chosen


def _with_derivative(
    module: Module, project: Project, target: Target, options: Options, notes: list[str]
) -> Module:
    """A copy of the module with one more function, so that a failed attempt leaves no imports behind."""
    writer = EntryWriter(copy.deepcopy(module), project, target, options.backend)
    try:
        form = derive_static(project, target, writer.source_module)
        interface = writer.interface(form)
        if form.derived.gives_up:
            interface = writer.write_second_try(interface)
        write_function(writer.module, form.derived, target.request, interface)
        return writer.module
    except NoRule as error:
        raise NoRule(error.cause, error.remedy, error.chain or [target.location]) from None
    except NotStatic as error:
        at, cause = (*error.chain, target.location)[0], error.cause
    notes.append(
        f"{at.filename}:{at.line}:{at.column + 1}: note: `{target.derivative_name}` needs adgen and "
        f"`{project.main.name}` at run time, because {cause}"
    )
    writer = EntryWriter(copy.deepcopy(module), project, target, options.backend)
    interface = writer.interface(None)
    reason = comment(f"# Derived at the first call, because {cause} ({Path(at.filename).name}:{at.line}).")
    body = indented([docstring(interface.docstring), reason, *interface.checks])
    writer.module.functions.append("\n".join([f"def {interface.name}({interface.parameters}):", *body]))
    return writer.module
