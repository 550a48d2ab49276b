"""Every error that llm_magic raises. A message names the cause and the fix."""

import difflib
from collections.abc import Iterable
from typing import Any


class LLMError(Exception):
    # Every row of a run would meet this fault, so the run stops at once.
    fatal = False
    # What had arrived when the fault happened: a Reply, or the frame of finished rows.
    partial: Any = None


class ConfigError(LLMError):
    """A setting, name or credential is wrong or missing. Nothing was sent."""

    fatal = True


class InputError(LLMError):
    """A prompt, message, image, tool or schema cannot be sent as given."""


class BudgetExceeded(LLMError):
    fatal = True


class InvalidAnswer(LLMError):
    """The answer does not fit the schema, or is cut off where it has to be whole."""


class ToolError(LLMError):
    """A tool failed, or the tool loop passed a limit."""


class ProviderError(LLMError):
    """The provider, or the way to it, failed."""

    def __init__(
        self,
        message: str,
        *,
        provider: str | None = None,
        status: int | None = None,
        retryable: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.provider = provider
        self.status = status
        self.retryable = retryable
        self.retry_after = retry_after


class AuthError(ProviderError):
    fatal = True


class QuotaExceeded(ProviderError):
    fatal = True


class ModelNotFound(ProviderError):
    fatal = True


class Unreachable(ProviderError):
    """No connection was made: a wrong address, a server that is down, an untrusted certificate."""

    fatal = True


class RateLimited(ProviderError):
    pass


class Timeout(ProviderError):
    pass


class BrokenResponse(ProviderError):
    """The response was cut short, too large, or not what the wire speaks."""


class Refusal(ProviderError):
    """The model or the provider's filter declined to answer."""


class ContextOverflow(ProviderError):
    """The prompt does not fit the model's window. Each number is None where it is not known."""

    window: int | None = None
    input_tokens: int | None = None
    # `window` limits the input alone, not input plus output.
    input_only = False


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, with a leading space, or nothing."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f" Did you mean `{by_lower_case[nearest[0]]}`?" if nearest else ""
