"""What the compiler did with one function of a file, in words for `adgen show`."""

import adgen
from adgen.decisions import write_explained
from adgen.errors import NoRule, NotStatic
from adgen.ir import printer
from adgen.ir.nodes import Function, walk
from adgen.ir.types import Kind
from adgen.modules.entry import EntryWriter
from adgen.modules.files import Project
from adgen.modules.generate import chosen_functions
from adgen.modules.options import Options, UsageError, unknown_name
from adgen.modules.running import as_call, blamed_on, live_function, running, sample_arguments
from adgen.modules.static import Attempt, StaticForm, derive_static
from adgen.modules.targets import make_target
from adgen.pipeline import Observer, derive
from adgen.specialise import new_module
from adgen.viewing.live import view_of
from adgen.viewing.view import STATIC, View, because, excerpts_of


class Explanation:
    def __init__(self, options: Options) -> None:
        if len(options.functions) != 1:
            raise UsageError("show takes one function")
        self.options, self.project = options, Project(options.file, options.module)
        ((name, node),) = chosen_functions(self.project, options).items()
        sample = sample_arguments(self.project, options.example) if options.example else {}
        self.target = make_target(self.project.main, name, node, options, sample)
        self.module = new_module(options.backend or "numpy")
        self.writer = EntryWriter(self.module, self.project, self.target, options.backend)
        wrt = ", ".join(self.target.request.wrt_names)
        self.title = f"{options.mode.title()} of `{name}` with respect to {wrt}."

    def _static_form(self) -> StaticForm:
        try:
            return derive_static(self.project, self.target, self.writer.source_module)
        except NotStatic as error:
            raise type(error)(error.cause, error.remedy, error.chain or [self.target.location]) from None

    def _replay(self, form: StaticForm, observe: Observer) -> None:
        """Derives again, with what the first attempts learnt about which inputs are scalars."""
        attempt = Attempt(self.project, self.target, self.writer.source_module)
        attempt.kinds |= {a.path: a.kind for a in form.assumptions if a.kind in (Kind.ARRAY, Kind.SCALAR)}
        derive(attempt.make_call, self.target.request, observe)

    def stage(self, name: str) -> str:
        """The syntax tree, or the IR after a stage. Of a pass that runs twice, the second run counts."""
        if name == "ast":
            from astor import dump_tree

            return str(dump_tree(self.target.node))
        texts: dict[str, str] = {}

        def observe(stage: str, function: Function) -> None:
            texts["ir" if stage == "lowered" else stage.rpartition(":")[2]] = printer.show(function)

        try:
            self._replay(self._static_form(), observe)
        except NoRule:
            raise
        except NotStatic as error:
            cause = f"`{self.target.name}` has no IR until run time, because {error.cause}"
            raise NotStatic(cause, "Leave out --stage, or give --stage ast.", error.chain) from None
        if name not in texts:
            raise unknown_name("--stage: the compiler has no stage", name, ["ast", *texts])
        return texts[name]

    def overview(self) -> View:
        try:
            form = self._static_form()
            return self._static_overview(form)
        except NoRule:
            raise
        except NotStatic as reason:
            return self._deferred_overview(reason)

    def _static_overview(self, form: StaticForm) -> View:
        contexts = (node.context for node in walk(form.derived.function.body))
        excerpts = excerpts_of(self.project.main.source, self.target.node, contexts)
        facts = {"form": [STATIC]}
        if form.assumptions:
            untyped = ", ".join(each.path for each in form.assumptions)
            facts["form"].append(
                f"no type is given for {untyped}; what fails the check on entry goes to adgen"
            )
        facts |= write_explained(self.module, form.derived, self.target.request, self.writer.interface(form))
        code = "\n\n".join(self.module.functions + self.module.kernels)
        return View(self.title, excerpts, facts, code, self.module.line_map.by_line(code))

    def _deferred_overview(self, reason: NotStatic) -> View:
        options, target, request = self.options, self.target, self.target.request
        form = [f"derived at the first call, {because(reason)}"]
        if not options.example:
            form.append("give --example FUNC to see what that call would get")
            return View(self.title, excerpts_of(self.project.main.source, target.node), {"form": form})
        with (
            running(self.project, options.example) as (module, sample),
            blamed_on(target.location, f"calling `{target.name}` with the example"),
        ):
            function, (args, kwargs) = live_function(module, target.name), as_call(sample)
            extras = {"out": request.out, "has_aux": request.has_aux}
            chosen = {name: value for name, value in extras.items() if value}
            derivative = getattr(adgen, options.mode)(
                function, request.wrt, backend=options.backend, **chosen
            )
            view = view_of(self.title, derivative.function, derivative.specialisation(*args, **kwargs))
        view.facts["form"] = [*form, f"for the example: {view.facts['form'][0]}"]
        return view
