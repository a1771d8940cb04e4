"""Print the public names and signatures, one to a line, as interface.txt records them."""

import dataclasses
import enum
import inspect
import typing

import jaxsel
from jaxsel import extend


def signature(function):
    """Without annotations, and without the values of defaults, since those may improve."""
    parameters = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else ...)
        for name, p in inspect.signature(function).parameters.items()
        if name != "self" and not name.startswith("_")
    ]
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def members(path, kind):
    """What jaxsel's own classes define, also for a class that derives from another library's."""
    if issubclass(kind, enum.Enum):
        yield from (f"{path}.{member.name} = {member.value}" for member in kind)
        return
    ours = [base for base in kind.__mro__ if base.__module__.startswith("jaxsel")]
    names = {name for base in ours for name in vars(base)}
    if dataclasses.is_dataclass(kind) and not issubclass(kind, jaxsel.kernels.Kernel):
        names |= {field.name for field in dataclasses.fields(kind)}
    names = OFFERED.get(kind, names)
    for name in sorted(name for name in names if not name.startswith("_")):
        member = getattr(kind, name, None)
        yield f"{path}.{name}{signature(member) if inspect.isfunction(member) else ''}"


def describe(path, thing):
    if inspect.ismodule(thing):
        for name in thing.__all__:
            yield from describe(f"{path}.{name}", getattr(thing, name))
    elif inspect.isclass(thing):
        built_by_users = inspect.isfunction(thing.__init__) and thing not in RETURNED
        built_by_users &= not (path.endswith("Info") or inspect.isabstract(thing))
        yield f"{path}{signature(thing) if built_by_users else ''}"
        yield from members(path, thing)
    else:
        yield f"{path}{signature(thing)}"
        returned = inspect.signature(thing, eval_str=True).return_annotation
        if typing.get_origin(returned) is jaxsel.Selection:
            yield from members(f"{path}().info", *typing.get_args(returned))


# Of these classes, only the members that the manual lists are offered. The rest may change.
OFFERED = {
    extend.Operator: [
        "column",
        "columns",
        "diagonal",
        "distances",
        "dtype",
        "matmul",
        "matrix",
        "size",
    ],
    extend.Pool: ["candidates", "k", "labeled", "valid"],
    **dict.fromkeys([extend.Real, extend.PerRow, extend.Static], ()),
}
RETURNED = {
    jaxsel.Duplicates,
    jaxsel.Explanation,
    jaxsel.Matches,
    jaxsel.Selection,
    jaxsel.Status,
    jaxsel.design.DctedState,
    jaxsel.dpp.Process,
    jaxsel.dpp.Spectrum,
    jaxsel.evaluate.Results,
    jaxsel.extend.Pool,
    jaxsel.train.Fit,
    jaxsel.train.TopicModel,
}

if __name__ == "__main__":
    print(*describe("jaxsel", jaxsel), sep="\n")
