"""Writes docs/reference/ from the docstrings, which are in Google's style. Run it after changing one."""

import functools
import inspect
import pkgutil
import re
import textwrap
from pathlib import Path

import docstring_parser

import tracer

FOLDER = Path(__file__).with_name("reference")
NOTICE = "<!-- docs/generate_reference.py writes this page from the docstrings. -->"
# Each page has a title, and lists names under `tracer`. A module stands for all its public names.
PAGES = {
    "function": (
        "The decorator",
        """function api.function.Function api.function.ConcreteFunction Spec constant set_options options get_options
        load api.loading.LoadedModel device_put DeviceArray TraceError FallbackWarning RetraceWarning ProviderError
        ModelError""",
    ),
    "transforms": (
        "Transforms",
        "grad value_and_grad jacobian hessian vjp jvp stop_gradient custom_gradient vmap cond while_loop scan",
    ),
    "inspecting": ("Comparisons and profiles", "viewer viewer.profile.Profile summary"),
    "passes": ("Passes and the IR", "Rewrite Pass OnnxPass register get_registered_passes PassError ir.passes ir"),
    "nn": ("Networks", "nn nn.init nn.loss nn.rnn nn.lr_scheduler cpu gpu"),
    "nd": ("Operators of blocks", "nn.nd"),
    "autograd": ("Recording", "autograd"),
}


# The classes whose constructors are internal.
HANDED = "Function ConcreteFunction LoadedModel DeviceArray Comparison Profile Step Graph Node Value RecordingArray"


def named(name):
    item = getattr(tracer, name) if name in tracer.__all__ else pkgutil.resolve_name(f"tracer.{name}")
    if not inspect.ismodule(item):
        return {name.rpartition(".")[2] if "." in name else f"tracer.{name}": item}
    return {f"{name}.{own}": getattr(item, own) for own in getattr(item, "__all__", dir(item)) if own[0] != "_"}


@functools.cache
def entries():
    """Each function and class, with the page and the name under which it first comes."""
    found = {}
    for page, (_, names) in PAGES.items():
        for title, item in (pair for name in names.split() for pair in named(name).items()):
            if callable(item) and getattr(item, "__module__", "").startswith("tracer."):
                found.setdefault(item, (page, title))
    return found


def members(item):
    """The public methods and properties of a class, with those of its bases that have no entry of their own."""
    if not inspect.isclass(item):
        return {}
    found = {}
    for owner in item.__mro__:
        if owner is not item and (owner in entries() or not owner.__module__.startswith("tracer.")):
            break
        for name, member in vars(owner).items():
            if name[0] != "_" and (inspect.isfunction(member) or isinstance(member, property)) and member.__doc__:
                found.setdefault(name, member)
    return found


def parsed(item):
    return docstring_parser.parse(inspect.cleandoc(item.__doc__ or ""), docstring_parser.Style.GOOGLE)


def parameters(item):
    """What a user passes, or None for a property, an exception, and a class that only tracer makes."""
    is_error = inspect.isclass(item) and issubclass(item, Exception)
    if isinstance(item, property) or is_error or item.__name__ in HANDED.split():
        return None
    return [p.replace(annotation=p.empty) for p in inspect.signature(item).parameters.values() if p.name != "self"]


def described(item, kind):
    return {part.arg_name: part.description for part in parsed(item).params if part.args[0] == kind}


def with_links(text):
    return re.sub(r"\bdocs/([\w-]+\.md)", r"[\g<0>](../\1)", text)


def bullets(title, pairs):
    lines = [f"- `{name}`: {' '.join(text.split())}" for name, text in pairs]
    return [f"**{title}**", with_links("\n".join(lines))] if lines else []


def paragraphs(level, title, item):
    doc, taken = parsed(item), parameters(item)
    yield f"{'#' * level} {title}"
    if taken is not None:
        signature = re.sub(r"<class 'numpy(\.\w+)'>", r"np\1", str(inspect.Signature(taken)))
        yield f"```py\n{textwrap.fill(title + signature, 80, subsequent_indent='    ')}\n```"
    yield from (with_links(text) for text in (doc.short_description, doc.long_description) if text)
    yield from bullets("Arguments", described(item, "param").items())
    yield from bullets("Attributes", described(item, "attribute").items())
    if doc.returns:
        yield f"**Returns:** {with_links(doc.returns.description)}"
    yield from bullets("Raises", [(error.type_name, error.description) for error in doc.raises])
    yield from (f"```pycon\n{example.description}\n```" for example in doc.examples)
    for name, member in members(item).items():
        yield from paragraphs(level + 1, f"{item.__name__}.{name}", member)


def text_of(page):
    body = [text for item, (home, title) in entries().items() if home == page for text in paragraphs(2, title, item)]
    return "\n\n".join([f"# {PAGES[page][0]}", NOTICE, *body]) + "\n"


if __name__ == "__main__":
    for page in PAGES:
        (FOLDER / f"{page}.md").write_text(text_of(page), "utf-8", newline="\n")
