"""The form for one provider, with the fields that its kind takes."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import ipywidgets as widgets

from llm_magic.adapters.config import ProviderConfig
from llm_magic.adapters.providers import KINDS
from llm_magic.adapters.providers.validation import checked as checked_shape
from llm_magic.core.errors import ConfigError
from llm_magic.core.money import counted
from llm_magic.notebook.picker.controls import (
    Note,
    OptionBox,
    box,
    button,
    fold,
    on_edit,
    put,
    set_visible,
    styled,
)
from llm_magic.notebook.picker.keybox import KeyBox
from llm_magic.notebook.picker.lines import MASK, public_address
from llm_magic.notebook.picker.models import Models
from llm_magic.session.lines import typed_as
from llm_magic.session.loop import block_on
from llm_magic.session.options import describe, given
from llm_magic.session.settings import Settings

MAX_CA_BYTES = 2**20
UNVERIFIED = "Certificate checks are off for {}. Anyone on the network could read the prompts and the key."
_TLS = ("verify", "ca_cert")
_ADVANCED = ("requests_per_minute", "tokens_per_minute", "max_response_bytes", *_TLS)
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")


def key_source(settings: Settings, name: str) -> str:
    connection = settings.connection(name)
    if source := connection.key_source():
        return f"key: {source}"
    return "needs a key" if connection.kind.needs_key else "no key"


class ProviderForm:
    """Unlike a layer's controls it waits for Apply, since an address and its key make sense only together."""

    def __init__(self, settings: Settings, models: Models, redraw: Callable[[], None]) -> None:
        self._settings, self._models, self._redraw = settings, models, redraw
        self.name: str | None = None  # None while a new provider is being entered
        self._shown: ProviderConfig | None = None
        # Entered, but held here and not in a widget.
        self._key: str | None = None
        self._address: str | None = None

        self._name = widgets.Text(description="Name")
        self._kind = widgets.Dropdown(description="Kind", options=[(k.label, n) for n, k in KINDS.items()])
        self._key_box = KeyBox(self._take_key)
        options = describe(ProviderConfig)
        self._options = {name: OptionBox(option) for name, option in options.items() if name != "kind"}
        self._upload = styled(
            widgets.FileUpload(description="Upload a CA", accept=".pem,.crt,.cer"), "upload"
        )
        self._note, self._unverified = Note(), Note()
        self._main, self._more = box([], "fields", "roomy"), box([], "fields")
        self._remove = button("Remove", self._remove_provider, "danger")

        on_edit(self._kind, self._change_kind)
        on_edit(self._upload, self._take_upload)
        on_edit(self._options["verify"].widget, self._warn)
        on_edit(self._options["base_url"].widget, self._take_address)
        on_edit(self._options["key_env"].widget, self._check_variable)
        on_edit(self._options["ca_cert"].widget, lambda: self._take_ca(self._options["ca_cert"].widget.value))

        actions = [
            button("Apply", partial(self._apply, None), "primary"),
            button("Test connection", partial(self._apply, self._test)),
            button("Load models", partial(self._apply, self._load)),
            self._remove,
        ]
        folded = box([fold("Certificates and limits", self._more)], "actions")
        children = [self._main, folded, self._more, self._unverified.widget, box(actions, "actions")]
        self.widget = box([*children, self._note.widget], "editor")

    def open(self, name: str | None) -> None:
        self.name, self._key = name, None
        self._note.say("")
        put(self._name, value=name or "", disabled=name is not None)
        self._fill(self._settings.provider(name).config if name else ProviderConfig(kind=next(iter(KINDS))))

    def follow_settings(self) -> None:
        """Show a change that was made elsewhere. Until there is one, what the user has entered stays."""
        if self.name in self._settings.provider_names():
            config = self._settings.provider(self.name).config
            if config != self._shown:
                self._key = None
                self._fill(config)

    def _fill(self, config: ProviderConfig) -> None:
        kind, values = KINDS[config.kind], given(config)
        if self.name is None or config == self._settings.provider(self.name).config:
            self._shown = config
        self._address = config.base_url
        values["base_url"] = config.base_url and public_address(config.base_url)
        # A kind's usual variable serves only its usual address.
        variable = kind.key_envs[0] if kind.key_envs and not config.base_url else "LLM_MAGIC_…"
        unset = {"base_url": kind.url or "https://…", "key_env": variable}
        for name, control in self._options.items():
            default = typed_as(getattr(ProviderConfig(kind=config.kind), name))
            control.show(
                values.get(name), unset.get(name) or (f"{default} (default)" if default else "not set")
            )
        put(self._kind, value=config.kind)
        put(self._name, placeholder=config.kind)

        has_key, has_tls = "key_env" in kind.fields, "ca_cert" in kind.fields
        main = [self._options[name].widget for name in kind.fields if name not in _ADVANCED]
        if has_key:
            main.insert(main.index(self._options["key_env"].widget), self._key_box)
        self._main.children = [self._name, self._kind, *main]
        more = [self._options[name].widget for name in _ADVANCED if name in kind.fields]
        self._more.children = more + [self._upload] * has_tls
        set_visible(self._remove, self.name in self._settings.providers)
        self._describe_key()
        self._warn()

    def _describe_key(self) -> None:
        provider = self._settings.providers.get(self.name or "")
        held = "•••••• held in this kernel" if provider and provider.key else "Kept in this kernel only"
        put(self._key_box, placeholder="•••••• entered" if self._key else held)

    def _warn(self) -> None:
        is_off = self._options["verify"].value is False and self.name not in unverified(self._settings)
        self._unverified.say(UNVERIFIED.format("this provider once you apply") if is_off else "", "warning")

    def _change_kind(self) -> None:
        self._key = None
        self._fill(ProviderConfig(kind=self._kind.value))

    def _take_key(self, key: str) -> None:
        self._key = key
        self._describe_key()

    def _take_address(self) -> None:
        control = self._options["base_url"]
        if MASK in (control.value or ""):
            self._note.say(
                "Part of this address is hidden, so enter the whole of it to change it.", "warning"
            )
        else:
            self._address = control.value
        put(control.widget, value=public_address(self._address or ""))

    def _check_variable(self) -> None:
        """People paste the key itself here, and then it must not stay in the box."""
        control = self._options["key_env"]
        with self._note.errors():
            variable = control.value
            put(control.widget, value="")
            put(
                control.widget,
                value=checked_shape("key_env", variable, "The key variable") if variable else "",
            )

    def _take_upload(self) -> None:
        files = self._upload.value
        put(self._upload, value=())
        if files and files[0].size > MAX_CA_BYTES:
            self._note.say("That file is larger than 1 MiB, the limit for a CA.", "warning")
        elif files:
            self._take_ca(bytes(files[0].content).decode("ascii", "replace"), is_file=True)

    def _take_ca(self, text: str, *, is_file: bool = False) -> None:
        """Keep the certificates alone: a PEM file may hold a private key too."""
        if is_file or "-----BEGIN" in text:
            certificates = _CERTIFICATE.findall(text)
            put(self._options["ca_cert"].widget, value="\n".join(certificates))
            self._note.say("" if certificates else "There is no PEM certificate in that.", "warning")

    def _apply(self, then: Callable[[str], str] | None) -> None:
        with self._note.errors():
            name = self._save()
            if then:
                self._note.later("Applied. Asking the provider…", partial(then, name))
            else:
                self._note.say(f"Applied; {key_source(self._settings, name)}.", "success")

    def _save(self) -> str:
        settings, kind = self._settings, self._kind.value
        name: str = self.name or self._name.value.strip() or kind
        if self.name is None and name in settings.providers:
            raise ConfigError(f"There is a provider `{name}` already. Choose another name, or edit that one.")
        values: dict[str, Any] = {field: self._options[field].value for field in KINDS[kind].fields}
        if "base_url" in values:
            values["base_url"] = self._address
        # Editing leaves a provider from someone else's file as little trusted as it was.
        is_edit = self.name is not None and settings.provider(name).config.kind == kind
        settings.set_provider(name, None if is_edit else kind, values, self._key)
        self.open(name)
        self._redraw()
        return name

    def _test(self, name: str) -> str:
        return f"`{name}`: {block_on(self._settings.connection(name).check)}."

    def _load(self, name: str) -> str:
        count = self._models.load(name)
        self._redraw()
        return f"Loaded {counted(count, 'model')}. Search them in a layer's Model box."

    def _remove_provider(self) -> None:
        with self._note.errors():
            self._settings.remove_provider(str(self.name))


def unverified(settings: Settings) -> list[str]:
    return [name for name, provider in settings.providers.items() if not provider.config.verify]
