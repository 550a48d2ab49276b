"""The functions that need no DataFrame: settings, `ask`, artifacts and running tools by hand."""

import functools
import getpass
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from llm_magic.core.messages import Json
from llm_magic.session.ask import Ask
from llm_magic.session.budget import Budget
from llm_magic.session.conversation import write_messages
from llm_magic.session.dialogue import run_calls
from llm_magic.session.images import Images, descriptor
from llm_magic.session.loop import Job
from llm_magic.session.options import AskOptions, checked
from llm_magic.session.plan import Plan
from llm_magic.session.reply import Reply
from llm_magic.session.scope import shell
from llm_magic.session.session import current
from llm_magic.session.tools import Toolbox
from llm_magic.session.values import Piece

_UNCHANGED: Any = object()


def provider(
    name: str, kind: str | None = None, *, api_key: str | None = None, ask_key: bool = False, **fields: Any
) -> None:
    """Define a connection, or without `kind` change one. `ask_key` asks for its key at a hidden prompt."""
    if ask_key:
        api_key = getpass.getpass(f"Key for {name} (kept in this kernel only): ")
    current().settings.set_provider(name, kind, fields, api_key)


def layer(name: str, model: str | None = None, **options: Any) -> None:
    """Define a layer, or change the given options of one. An option of None is unset."""
    current().settings.set_layer(name, options if model is None else {"model": model, **options})


def price(model: str, rates: Any) -> None:
    """Give a model a price in USD per million tokens: (in, out), then optionally cache read and write."""
    current().settings.set_model_facts(model, {"price": rates})


def budget(cap: float | None = _UNCHANGED) -> Budget:
    """Cap what this kernel pays, in USD. None lifts the cap. The result has `cap` and `spent`."""
    session = current()
    if cap is not _UNCHANGED:
        session.budget.set(cap)
        session.announce("settings")
    return session.budget


def save(*, user: bool = False) -> Path:
    """Write providers and layers to llm_magic.toml, or to the user-level file. Never a key."""
    session = current()
    return session.files.save(session.settings, user=user)


def forget() -> int:
    """Delete every stored prompt, answer and image. The ledger stays. Returns the number of answers."""
    session = current()
    session.chats.clear()
    return session.store.forget()


def artifact(value: Any, mime_type: str | None = None) -> Json:
    """Store an image, and return the descriptor that stands for it in messages."""
    session = current()
    to_disk = session.settings.layers["default"].get("replay") is not False
    return descriptor(Images(session.store, to_disk=to_disk).add(value, mime_type))


def variables() -> Mapping[str, Any]:
    """Where a message's `source_key` is looked up: the notebook, or the script's globals."""
    return ipython.user_ns if (ipython := shell()) else vars(sys.modules["__main__"])


def _asking(parts: tuple[Any, ...], model: str | None, options: dict[str, Any]) -> Ask:
    def prompt(plan: Plan) -> list[Piece]:
        return [piece for part in parts if part is not None for piece in ("\n\n", *plan.pieces(part))][1:]

    return Ask(current(), [model], prompt, checked(AskOptions, options), variables())


def ask(*parts: Any, model: str | None = None, **options: Any) -> Any:
    """Send text, frames, figures and other values as one prompt, and return the `Reply`.

    `model` is a layer or provider/model-id. Nothing in the text is filled. With `dry_run`, an `Estimate`.
    """
    call = _asking(parts, model, options)
    if options.get("dry_run"):
        return call.estimates()[0]
    call.run()
    current().tell(call.notices)
    return call.questions[0].reply


async def aask(*parts: Any, model: str | None = None, **options: Any) -> Any:
    """`ask`, to await."""
    call = _asking(parts, model, options)
    if options.get("dry_run"):
        return call.estimates()[0]
    await call.run_async()
    current().tell(call.notices)
    return call.questions[0].reply


def run_tools(reply: Reply, tools: Any) -> list[Json]:
    """Run the calls that a reply left unrun, and return the messages to continue from."""
    toolbox = Toolbox(tools)
    runs = tuple(run for run in reply.tool_runs if run.turn == reply.turns)
    start = functools.partial(toolbox.start, images=Images(current().store, to_disk=False), raising=False)
    results = Job(lambda job: run_calls(runs, start, job)).wait(async_tools=toolbox.is_async)
    return reply.messages + write_messages(results)
