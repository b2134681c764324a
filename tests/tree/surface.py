"""The public surface as lines of words: python -m tree.surface > released/VERSION.txt

A line has a name, and then what a program may rely on: a function's parameters, by position or
keyword and with their defaults; a class' bases; a command's options; a section's keys.
"""

import dataclasses
import inspect
import re

import typer

import hetstage
from hetstage import mapreduce, storage
from hetstage.analysis import runs
from hetstage.cli import app
from hetstage.cli import exec as execute
from hetstage.mapreduce._job import Settings
from hetstage.workflow.spec import schema

#: Users get the objects of the other classes from a function.
CONSTRUCTED = (
    storage.Staged,
    mapreduce.Library,
    mapreduce.Records,
    mapreduce.Staged,
    mapreduce.Text,
)


def parameters(function):
    own = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    return [
        ("" if p.kind in (p.KEYWORD_ONLY, p.VAR_KEYWORD) else f"{position}:")
        + p.name
        + ("" if p.default is p.empty else f"={p.default!r}")
        for position, p in enumerate(own)
    ]


def is_method(member):
    return inspect.isfunction(inspect.unwrap(member))


def of_object(name, thing):
    if not inspect.isclass(thing):
        yield name, parameters(thing)
        return
    own = (base for base in reversed(thing.__mro__) if base.__module__.startswith("hetstage"))
    members = {key: x for base in own for key, x in vars(base).items() if not key.startswith("_")}
    methods = {key: member for key, member in members.items() if is_method(member)}
    annotated = (key for key in inspect.get_annotations(thing) if not key.startswith("_"))
    fields = sorted({*members, *annotated} - {*methods})
    bases = [
        f"<{base.__name__}"
        for base in thing.__bases__
        if issubclass(base, Exception) and base is not Exception
    ]
    words = parameters(thing) if thing in CONSTRUCTED else []
    yield name, [*bases, *words, *(f".{field}" for field in fields)]
    for key, method in methods.items():
        yield f"{name}.{key}", parameters(method)


def of_python():
    for module in hetstage, storage, mapreduce:
        for name in module.__all__:
            yield from of_object(f"{module.__name__}.{name}", getattr(module, name))
    yield from of_object("Run", runs.Run)
    yield from of_object("Finding", runs.Finding)
    yield (
        "hetstage.mapreduce.settings",
        [f"{f.name}={f.default!r}" for f in dataclasses.fields(Settings)],
    )


def of_commands():
    for name, command in typer.main.get_command(app.app).commands.items():
        options = [option for p in command.params for option in p.opts if option.startswith("-")]
        if name == "exec":
            options = re.findall(r"^  (--[\w-]+)", execute.parser().format_help(), re.MULTILINE)
        yield f"command:{name}", options


def of_workflows():
    for section in schema.Section.__subclasses__():
        keys = [
            key + (f"={field.default!r}" if isinstance(field.default, str | int | float) else "")
            for key, field in section.model_fields.items()
        ]
        yield f"yaml:{section.__name__}:", keys


def surface():
    return dict([*of_python(), *of_commands(), *of_workflows()])


if __name__ == "__main__":
    for name, words in surface().items():
        print(name, *words)
