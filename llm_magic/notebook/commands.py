"""`%llm` and its subcommands. Each is a thin front on the Python function of its name."""

from collections.abc import Callable
from typing import Annotated, Any

from msgspec import Struct

import llm_magic as llm
from llm_magic.adapters.config import ProviderConfig
from llm_magic.core.errors import InputError, suggest
from llm_magic.core.messages import Json
from llm_magic.notebook.line import Flag, flags_of, parse, split
from llm_magic.session.options import LayerOptions, option
from llm_magic.session.session import current


class Editing(Struct, kw_only=True):
    unset: Annotated[Any, option("Unset an option.", value="OPTION", many=True)] = ()
    remove: Annotated[bool, option("Remove it.")] = False


class KeyOptions(Struct, kw_only=True):
    ask_key: Annotated[bool, option("Type the key at a hidden prompt. It is kept in this kernel only.")] = (
        False
    )


class UsageOptions(Struct, kw_only=True):
    by: Annotated[str | None, option("Columns to group by, such as phase,model.", value="COLUMNS")] = None
    notebook: Annotated[bool, option("Include this notebook's earlier kernels.")] = False
    all: Annotated[bool, option("Include every call in the store.")] = False


class HistoryOptions(Struct, kw_only=True):
    diff: Annotated[str | None, option("Show what differs between two versions.", value="A,B")] = None


class SaveOptions(Struct, kw_only=True):
    user: Annotated[bool, option("Write the user-level file, which every notebook reads.")] = False


class Command(Struct):
    run: Callable[..., Any]
    arguments: str
    help: str
    options: tuple[type[Struct], ...] = ()

    @property
    def flags(self) -> dict[str, Flag]:
        return flags_of(*self.options)


def _edits(values: Json) -> Json:
    unset = [
        name.strip("- ").replace("-", "_") for names in values.pop("unset", ()) for name in names.split(",")
    ]
    return dict.fromkeys(unset) | values


def _provider(
    name: str | None = None, given_kind: str | None = None, /, remove: bool = False, **values: Any
) -> Any:
    if name is None:
        return llm.providers()
    if remove:
        return current().settings.remove_provider(name)
    if not given_kind and not values:
        current().settings.provider(name)
        return llm.providers().loc[[name]]
    return llm.provider(name, **{"kind": given_kind, **_edits(values)})


def _layer(name: str | None = None, model: str | None = None, /, remove: bool = False, **values: Any) -> Any:
    if name is None:
        return llm.layers()
    settings = current().settings
    if remove:
        return settings.remove_layer(name)
    if not model and not values and name in settings.layers:
        return llm.layers().loc[[name]]
    return settings.set_layer(name, _edits(values) | ({"model": model} if model else {}))


def _budget(cap: str | None = None) -> Any:
    if cap is None:
        return llm.budget()
    llm.budget(None if cap.lower() in ("off", "none") else cap)
    return None


def _usage(by: str | None = None, notebook: bool = False, all: bool = False) -> Any:
    return llm.usage(by, scope="all" if all else "notebook" if notebook else "kernel")


def _history(cell: str | None = None, diff: str | None = None) -> Any:
    from llm_magic.experiments.history import difference
    from llm_magic.notebook.markdown import code_block
    from llm_magic.notebook.output import Output

    versions = llm.history(cell)
    if diff is None:
        return versions
    try:
        first, second = map(int, diff.split(","))
    except ValueError:
        raise InputError("--diff takes two version numbers, such as `--diff 1,3`.") from None
    text = difference(versions, first, second)
    return Output().show((code_block(text, "diff"), text))


def _picker() -> Any:
    from llm_magic.notebook.picker import show

    return show()


def _help(topic: str | None = None) -> None:
    from llm_magic.notebook.help import show_help

    show_help(COMMANDS, topic)


COMMANDS = {
    "provider": Command(
        _provider,
        "[NAME [KIND]]",
        "List providers, add one or change one.",
        (ProviderConfig, KeyOptions, Editing),
    ),
    "layer": Command(
        _layer, "[NAME [MODEL]]", "Define a layer, or change its options.", (LayerOptions, Editing)
    ),
    "layers": Command(lambda: llm.layers(), "", "List the layers with their settings."),
    "models": Command(
        lambda name=None: llm.models(name), "[PROVIDER]", "List live models, windows and prices."
    ),
    "price": Command(
        lambda *given: llm.price(*given), "MODEL IN,OUT", "Set a price, in USD per million tokens."
    ),
    "test": Command(lambda name=None: llm.test(name), "[PROVIDER]", "Check connections, at no cost."),
    "picker": Command(_picker, "", "Choose providers and models in a form."),
    "save": Command(
        lambda user=False: print(f"Saved {llm.save(user=user)}"), "", "Write llm_magic.toml.", (SaveOptions,)
    ),
    "trust": Command(lambda: llm.trust(), "", "Accept the addresses in llm_magic.toml, and list them."),
    "budget": Command(_budget, "[USD|off]", "Cap what this kernel pays, or show the cap."),
    "usage": Command(_usage, "", "Tokens and cost, per call or per group.", (UsageOptions,)),
    "history": Command(
        _history, "[CELL|all]", "The versions of the last cell, or of another.", (HistoryOptions,)
    ),
    "forget": Command(
        lambda: print(
            f"Deleted {llm.forget():,} stored answers, and all images and history. The ledger stays."
        ),
        "",
        "Delete stored prompts, answers and images.",
    ),
    "help": Command(_help, "[COMMAND]", "This list, or a command's flags."),
}


def run_command(shell: Any, line: str) -> Any:
    words = split(line)
    name = words[0].text if words else "help"
    if any(word.is_flag and word.text.replace("_", "-") == "--api-key" for word in words):
        raise InputError("A key on this line would be saved in the notebook. Use --ask-key or --key-env.")
    if name not in COMMANDS:
        if not any(word.is_flag and word.text == "--messages" for word in words):
            raise InputError(
                f"`%llm` has no command `{name}`.{suggest(name, COMMANDS)} A prompt goes in a `%%llm` cell. "
                "See `%llm help`."
            )
        from llm_magic.notebook.cell import run_cell

        # IPython refuses a cell magic with no text, so messages alone are sent from the line form.
        return run_cell(shell, line, "")
    command = COMMANDS[name]
    arguments, values = parse(words[1:], command.flags, shell.user_ns)
    expected = command.arguments.split()
    required = sum(not each.startswith("[") for each in expected)
    if not required <= len(arguments) <= len(expected) or (values and not arguments and "[NAME" in expected):
        raise InputError(
            f"The form is `{f'%llm {name} {command.arguments}'.strip()}`. See `%llm help {name}`."
        )
    return command.run(*arguments, **values)
