"""A password box whose value is never part of a widget's state."""

from collections.abc import Callable
from typing import Any

import ipywidgets as widgets


class KeyBox(widgets.Password):  # type: ignore[misc]
    """Hands the key to `on_key`, and empties itself.

    While the user types, the text is only in the page's input element, which no notebook saves. On Enter
    or on leaving the box the browser sends it. It is taken out of that message here, before ipywidgets can
    store it or echo it to other front ends, and the browser's copy is overwritten.
    """

    def __init__(self, on_key: Callable[[str], None]) -> None:
        super().__init__(description="API key", continuous_update=False)
        self.add_class("llm-magic-key")
        self._on_key = on_key

    def set_state(self, sync_data: dict[str, Any]) -> None:
        key = sync_data.get("value", "").strip()
        super().set_state({**sync_data, "value": ""})
        self.send_state("value")
        if key:
            self._on_key(key)
