"""`%llm picker`: providers and layers, set with ipywidgets."""

import functools

from IPython.display import display

from llm_magic.notebook.picker.view import Picker
from llm_magic.session.session import Session, current


@functools.lru_cache(maxsize=1)
def _picker(session: Session) -> Picker:
    """One for the kernel, however often it is shown, so that running its cell again leaves nothing behind."""
    return Picker(session)


def show() -> None:
    picker = _picker(current())
    picker.refresh()
    display(picker, metadata={"llm_magic_picker": True})
