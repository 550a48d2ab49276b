"""Tell what a provider's error means. The status and codes decide first, and the wording last."""

import contextlib
import math
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from llm_magic.core.errors import (
    AuthError,
    ContextOverflow,
    ModelNotFound,
    ProviderError,
    QuotaExceeded,
    RateLimited,
    Refusal,
    Timeout,
)
from llm_magic.core.messages import Json

_MOST_SHOWN, _MOST_SEARCHED, _MOST_NESTED = 400, 4000, 7
_CODE_KEYS = ("code", "type", "status", "status_code", "error_code", "reason", "__type")

# Codes are compared in lower case, without their punctuation.
_BY_CODE: dict[type[ProviderError], str] = {
    QuotaExceeded: "insufficientquota|creditbalanceexhausted|billing(notactive|error|hardlimitreached)"
    "|.*spendlimit(exceeded|reached)|budgetexceeded|servicequotaexceededexception",
    Refusal: "contentfilter|contentpolicyviolation|responsibleaipolicyviolation|cyberpolicy|biopolicy",
    ContextOverflow: "contextlengthexceeded|exceedcontextsizeerror",
    AuthError: "invalidapikey|apikeyinvalid|authenticationerror|permissionerror|unauthenticated",
    ModelNotFound: "modelnotfound|deploymentnotfound|unknownmodel|invalidmodel",
}
_BY_STATUS: dict[int, type[ProviderError]] = {
    401: AuthError,
    402: QuotaExceeded,
    403: AuthError,
    404: ModelNotFound,
    408: Timeout,
    429: RateLimited,
    504: Timeout,
}
# For hosts that give all of these as a plain 400 or 500.
_BY_WORDING: dict[type[ProviderError], str] = {
    ContextOverflow: r"maximum (context|prompt) length|exceeds? (the )?(available |model's )?context"
    r"|max_model_len|(prompt|input) is too long"
    r"|tokens exceed the configured limit|input token count.{0,30} exceeds",
    QuotaExceeded: r"credit balance is too low|reached your specified.{0,30} usage limits"
    r"|budget has been exceeded",
    AuthError: r"api key (not valid|expired)",
    ModelNotFound: r"model identifier is invalid|invalid model name|not a valid model id",
    Refusal: r"contentpolicyviolationerror",
}
# The status that an error inside a 200 would have had.
_STATUS_BY_CODE = {
    429: "ratelimit.*|throttlingexception|resourceexhausted|toomanyrequests.*",
    408: ".*timeout.*|deadlineexceeded",
    500: "overloaded.*|apierror|(internal)?server.*|internal.*|(service)?unavailable.*"
    "|modelstreamerrorexception",
}
_SPENT_FOR_THE_DAY = r"\blimit: 0\b|tokens per day, please wait"
_WINDOW = (
    r"n_ctx\W+(\d+)|maximum (?:context|prompt) length (?:is|of) \(?(\d+)|configured limit of (\d+)"
    r"|\d (?:tokens )?> (\d+)|tokens allowed \(?(\d+)|context size \((\d+)|with (\d+) maximum context"
    r"|max_model_len\D{1,20}(\d+)"
)
_INPUT = (
    r"n_prompt_tokens\W+(\d+)|resulted in (\d+)|too long: (\d+)|limit: (\d+) \+|token count \((\d+)"
    r"|request \((\d+) tokens|(?:request has|request contains|prompt contains) (\d+)|input length \((\d+)"
)
_INPUT_ONLY = r"configured limit|input token count|maximum prompt length"


def classify(status: int, headers: Mapping[str, str], body: bytes) -> ProviderError:
    """The error that a response which is not 2xx stands for."""
    headers = {name.lower(): value for name, value in headers.items()}
    text = body.decode(errors="replace").strip()
    try:
        parsed = msgspec.json.decode(text)
    except (ValueError, RecursionError):
        parsed = "The server sent a web page in place of an error." if text.startswith("<") else text
    error = _error(status, parsed, headers.get("x-amzn-errortype", "").partition(":")[0])
    error.status = status
    verdict = headers.get("x-should-retry")
    if verdict in ("true", "false") and not isinstance(error, QuotaExceeded):
        error.retryable = verdict == "true"
    if (wait := _retry_after(headers)) is not None:
        error.retry_after = wait
    return error


def error_in_200(reported: Any) -> ProviderError:
    """The error that a successful response reports, as JSON."""
    return _error(None, reported)


def _error(status: int | None, reported: Any, header_code: str = "") -> ProviderError:
    layers = list(_layers(reported))
    codes = [header_code, *(layer.get(key) for layer in layers for key in _CODE_KEYS)]
    names = [re.sub("[^a-z]", "", code[:100].lower()) for code in codes if isinstance(code, str) and code]
    status = status or _implied_status(codes, names)
    message = _message(layers)
    wording = message[:_MOST_SEARCHED].lower()

    kind = _kind(status, names, wording, layers)
    passing = status in (408, 409, 429) or (status >= 500 and status not in (501, 505))
    # A request larger than a whole minute's allowance never gets through.
    retryable = (
        passing and kind in (ProviderError, RateLimited, Timeout) and "request too large" not in wording
    )
    shown = _shorten(message) or next((c for c in codes if isinstance(c, str) and c.isidentifier()), "")[:100]
    error = kind(shown or "The server gave no reason.", retryable=retryable)
    for layer in layers:
        if "retryDelay" in layer:
            error.retry_after = _seconds(str(layer["retryDelay"]).removesuffix("s"))
    if isinstance(error, ContextOverflow):
        _read_sizes(error, wording, layers)
    return error


def _layers(value: Any, depth: int = 0) -> Iterator[Json]:
    """The objects that describe an error, outermost first. Hosts and gateways nest them in many ways."""
    if isinstance(value, str):
        yield {"message": value}
    elif isinstance(value, list) and depth <= _MOST_NESTED:
        for item in value[:10]:
            yield from _layers(item, depth + 1)
    elif isinstance(value, dict) and depth <= _MOST_NESTED:
        yield value
        for key in ("error", "errors", "innererror", "detail", "details", "violations", "metadata"):
            yield from _layers(value.get(key), depth + 1)
        if not isinstance(value.get("message"), str):
            yield from _layers(value.get("message"), depth + 1)


def _message(layers: list[Json]) -> str:
    def first(*keys: str) -> str:
        values = (layer.get(key) for layer in layers for key in keys)
        return next((value for value in values if value and isinstance(value, str)), "")

    # OpenRouter's own message says only that its upstream failed; `raw` says how.
    return ": ".join(filter(None, (first("message", "Message", "msg"), first("raw"))))


def _shorten(message: str) -> str:
    """Cut between words, so that no part of a key is left for redaction to miss."""
    if len(message) > _MOST_SHOWN:
        message = "".join(message[: _MOST_SHOWN + 1].rpartition(" ")[:2]) + "…"
    return " ".join(message.split())


def _implied_status(codes: list[Any], names: list[str]) -> int:
    for code in codes:
        if re.fullmatch("[45][0-9][0-9]", str(code)):
            return int(code)
    matching = (s for s, pattern in _STATUS_BY_CODE.items() if any(re.fullmatch(pattern, n) for n in names))
    return next(matching, 400)


def _kind(status: int, names: list[str], wording: str, layers: list[Json]) -> type[ProviderError]:
    for kind, pattern in _BY_CODE.items():
        if any(re.fullmatch(pattern, name) for name in names):
            return kind
    if status == 429 and (re.search(_SPENT_FOR_THE_DAY, wording) or any(map(_is_spent_quota, layers))):
        return QuotaExceeded
    if status == 403 and any("flagged_input" in layer for layer in layers):
        return Refusal
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    return next((kind for kind, pattern in _BY_WORDING.items() if re.search(pattern, wording)), ProviderError)


def _is_spent_quota(violation: Json) -> bool:
    """Google gives 429 both for a minute's quota and for one that waiting will not refill."""
    return "PerDay" in str(violation.get("quotaId")) or violation.get("quotaValue") == "0"


def _read_sizes(error: ContextOverflow, wording: str, layers: list[Json]) -> None:
    fields = (
        f"{key}: {layer[key]}" for layer in layers for key in ("n_ctx", "n_prompt_tokens") if key in layer
    )
    text = re.sub(r"(?<=\d),(?=\d{3})", "", " ".join([*fields, wording]))

    def number(pattern: str) -> int | None:
        found = re.search(pattern, text)
        digits = found[found.lastindex or 0] if found else ""
        return int(digits) or None if 0 < len(digits) < 12 else None

    error.window = number(_WINDOW)
    error.input_only = bool(re.search(_INPUT_ONLY, text))
    requested, output = (
        number(r"requested (?:about )?(\d+) tokens"),
        number(r"\b(\d+) (?:in|for) the (?:comp|out)"),
    )
    error.input_tokens = requested - output if requested and output and requested > output else number(_INPUT)


def _seconds(text: str) -> float | None:
    try:
        seconds = float(text)
    except ValueError:
        return None
    return max(seconds, 0) if math.isfinite(seconds) else None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    if (milliseconds := _seconds(headers.get("retry-after-ms", ""))) is not None:
        return milliseconds / 1000
    stated = headers.get("retry-after", "")
    if stated and _seconds(stated) is None:
        from email.utils import mktime_tz, parsedate_tz

        with contextlib.suppress(ValueError, OverflowError):
            if date := parsedate_tz(stated):
                return max(mktime_tz(date) - time.time(), 0)
    return _seconds(stated)
