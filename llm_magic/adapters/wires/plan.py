"""Fit a request to what one model accepts, before any wire gives it a shape."""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from llm_magic.adapters.profile import Profile, When
from llm_magic.adapters.wires import schemas
from llm_magic.core.messages import Artifact, Json, Message, Text
from llm_magic.core.request import THINKING_ROOM, Request, Schema, Tool

EFFORTS = ("minimal", "low", "medium", "high")
CLAUDE_LEAST_BUDGET = 1024
_ANSWER_ROOM = 4096


class Plan:
    """What to send. Wires read these attributes in place of the request's own."""

    # "none", one of EFFORTS, or None to send nothing.
    effort: str | None = None
    temperature: float | None = None
    top_p: float | None = None
    tool_choice: str | None = None
    # For the wire's own mechanism. `strict` says that the schema meets the host's strict rules.
    schema: Schema | None = None
    strict = False
    json = False
    # The tool whose arguments are the structured answer, where there is no such mechanism.
    answer_tool: str | None = None
    # A user turn that was added to this request. See `_remind`.
    reminder: str | None = None
    notes: tuple[str, ...] = ()

    def __init__(self, request: Request, profile: Profile, load_image: Callable[[Artifact], bytes]) -> None:
        self.request = request
        self.profile = profile
        self.load_image = load_image
        self.messages = _with_reminders(request.messages) if profile.thinking_is_bound else request.messages
        self.tools = request.tools
        if request.reasoning or not profile.reasons_with_tools:
            self._fit_reasoning()
        if request.temperature is not None or request.top_p is not None:
            self._fit_sampling()
        if request.tool_choice and (request.tools or request.provider_tools):
            self._fit_tool_choice(request.tool_choice)
        if request.schema:
            self._fit_schema(request.schema)
        elif request.json:
            self._instruct("Answer with one JSON object and nothing else.")
            self.json = self._can_hold_to_format

    @property
    def thinking_budget(self) -> int:
        """Tokens to think with, leaving the answer its share of the output limit."""
        room = THINKING_ROOM.get(self.effort or "", 0)
        limit = self.request.max_tokens
        return min(room, max(limit - _ANSWER_ROOM, limit // 2)) if limit else room

    @property
    def _can_hold_to_format(self) -> bool:
        return self.profile.schema_with_tools or not (self.request.tools or self.request.provider_tools)

    @property
    def _can_force(self) -> bool:
        return self.profile.wire != "ollama" and self._allows(self.profile.forced_tools)

    def _allows(self, when: When) -> bool:
        reasons = self.effort != "none" if self.effort else self.profile.thinks in ("default", "always")
        return when == "always" or (when == "without_reasoning" and not reasons)

    def _note(self, note: str) -> None:
        self.notes += (note,)

    def _fit_reasoning(self) -> None:
        wanted, profile, model = self.request.reasoning, self.profile, self.request.model
        if wanted is None:
            if self.tools and profile.wire == "openai-chat" and profile.thinks == "default":
                self.effort = "none"
                self._note(
                    f"Reasoning was off: {model} reasons with tools only on the openai-responses wire."
                )
        elif profile.thinks == "never":
            if wanted != "off":
                self._note(f"`reasoning` was left out: {model} does not reason.")
        elif wanted == "off" and profile.thinks == "always":
            self.effort = profile.efforts[0]
            self._note(f"{model} always thinks, so reasoning `off` used its lowest effort, {self.effort}.")
        elif wanted == "off":
            self.effort = "none"
        elif obstacle := self._obstacle_to_budget():
            self._note(f"`reasoning` was left out: {model} {obstacle}.")
        else:
            rank = EFFORTS.index("medium" if wanted == "on" else wanted)
            self.effort = next((e for e in EFFORTS[rank:] if e in profile.efforts), profile.efforts[-1])
            if wanted not in ("on", self.effort):
                self._note(f"{model} has no {wanted} effort, so it used {self.effort}.")

    def _obstacle_to_budget(self) -> str | None:
        """Why Claude would reject a thinking budget, if it would."""
        wire, style = self.profile.wire, self.profile.thinking_style
        if not ((wire == "anthropic" and style != "adaptive") or (wire == "converse" and style == "budget")):
            return None
        if 0 < self.request.max_tokens <= CLAUDE_LEAST_BUDGET:
            return f"needs `max_tokens` above {CLAUDE_LEAST_BUDGET:,} to think"
        opening = None
        for message in reversed(self.messages):
            if message.role == "user":
                break
            if message.role == "assistant":
                opening = message
        if opening and opening.native is None:
            return "cannot start to think in the middle of a turn"
        return None

    def _fit_sampling(self) -> None:
        request, profile = self.request, self.profile
        if not self._allows(profile.sampling):
            when = "" if profile.sampling == "never" else " while it reasons"
            for name in ("temperature", "top_p"):
                if getattr(request, name) is not None:
                    self._note(f"`{name}` was left out: {request.model} rejects it{when}.")
        elif not profile.both_samplers and None not in (request.temperature, request.top_p):
            self.temperature = request.temperature
            self._note(f"`top_p` was left out: {request.model} rejects it beside `temperature`.")
        else:
            self.temperature, self.top_p = request.temperature, request.top_p

    def _fit_tool_choice(self, choice: str) -> None:
        self.tool_choice = choice
        if choice in ("auto", "none") or self._can_force:
            return
        self.tool_choice = "auto"
        which = "one of your tools" if choice == "required" else f"the `{choice}` tool"
        self._remind(f"Call {which} now, before you answer.")
        self._note(f"{self.request.model} cannot be forced to call a tool here, so it was told to call one.")

    def _fit_schema(self, schema: Schema) -> None:
        wire = self.profile.wire
        if self.profile.native_schema and self._can_hold_to_format:
            fitted = schemas.fit(schema.json_schema, wire)
            # These two have no lenient mode, so a schema outside their rules goes as a tool.
            if fitted or wire not in ("anthropic", "converse"):
                self.schema, self.strict = Schema(schema.name, fitted or schema.json_schema), bool(fitted)
                if self.profile.hides_schema:
                    shown = msgspec.json.encode(schema.json_schema).decode()
                    self._instruct(f"Answer with JSON that fits this schema: {shown}")
                return
        self._add_answer_tool(schema)

    def _add_answer_tool(self, schema: Schema) -> None:
        name = "final_answer"
        while any(tool.name == name for tool in self.tools):
            name += "_"
        self.answer_tool = name
        # Forcing our tool would keep the provider from running its own.
        force = self._can_force and not self.request.provider_tools
        if self.tools or not force:
            self._instruct(f"Give your final answer by calling the `{name}` tool, once, and never as text.")
        if self.tool_choice == "none" and not force:
            self.tools = ()
        if self.tool_choice in (None, "auto", "none"):
            has_options = self.tools and self.tool_choice != "none"
            self.tool_choice = "auto" if not force else "required" if has_options else name
        self.tools += (Tool(name, "Give the final answer.", schemas.with_object_root(schema.json_schema)),)

    def _instruct(self, instruction: str) -> None:
        """Add to the system prompt. Many chat templates take only one, at the start."""
        if not self.messages or self.messages[0].role != "system":
            self.messages = (Message("system", instruction), *self.messages)
            return
        first, added = self.messages[0], f"\n\n{instruction}"
        content = first.content + added if isinstance(first.content, str) else (*first.content, Text(added))
        self.messages = (replace(first, content=content), *self.messages[1:])

    def _remind(self, instruction: str) -> None:
        """Instruct for this turn alone.

        Bound thinking is void once anything before it changes, so there the instruction is a turn of
        its own, which `remember` keeps with the answer and `_with_reminders` puts back.
        """
        if self.profile.thinking_is_bound:
            self.reminder = instruction
            self.messages += (Message("user", instruction),)
        else:
            self._instruct(instruction)

    def remember(self, native: Json | list[Json] | None) -> Json | list[Json] | None:
        return {"reminder": self.reminder, "turn": native} if self.reminder and native else native


def _with_reminders(messages: tuple[Message, ...]) -> tuple[Message, ...]:
    restored = []
    for message in messages:
        native = message.native
        if isinstance(native, dict) and "reminder" in native:
            restored += [Message("user", native["reminder"]), replace(message, native=native["turn"])]
        else:
            restored.append(message)
    return tuple(restored)
