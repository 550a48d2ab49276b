"""What each provider's errors mean."""

import json
import time
from email.utils import formatdate

import pytest

import llm_magic as llm
from llm_magic.adapters.wires import classify
from tests.standin import Fault


def error(status, message="No.", headers=None, **fields):
    return classify(status, headers or {}, json.dumps({"error": {"message": message, **fields}}).encode())


def quota(id):
    return [{"violations": [{"quotaId": id}]}, {"retryDelay": "34s"}]


@pytest.mark.parametrize(
    ("fault", "kind", "retryable"),
    [
        (error(400), llm.ProviderError, False),
        (error(401), llm.AuthError, False),
        (error(400, "API key not valid.", details=[{"reason": "API_KEY_INVALID"}]), llm.AuthError, False),
        (error(402), llm.QuotaExceeded, False),
        (error(404), llm.ModelNotFound, False),
        (error(400, "The provided model identifier is invalid."), llm.ModelNotFound, False),
        (error(408), llm.Timeout, True),
        (error(413), llm.ProviderError, False),
        (error(429), llm.RateLimited, True),
        (error(429, "Too many tokens, please wait."), llm.RateLimited, True),
        (error(429, "This exceeds the context of your plan."), llm.RateLimited, True),
        (error(429, "Request too large for gpt on tokens per min"), llm.RateLimited, False),
        (error(429, code="insufficient_quota", headers={"x-should-retry": "true"}), llm.QuotaExceeded, False),
        (error(429, code="project_spend_limit_exceeded"), llm.QuotaExceeded, False),
        (error(429, details={"error_code": "enforced_spend_limit_reached"}), llm.QuotaExceeded, False),
        (error(400, "Your credit balance is too low to access the API."), llm.QuotaExceeded, False),
        (error(422, type="budget_exceeded"), llm.QuotaExceeded, False),
        (
            error(429, "You exceeded your current quota", details=quota("RequestsPerMinute")),
            llm.RateLimited,
            True,
        ),
        (
            error(429, "You exceeded your current quota", details=quota("RequestsPerDay")),
            llm.QuotaExceeded,
            False,
        ),
        (
            error(400, headers={"X-Amzn-ErrorType": "ServiceQuotaExceededException:x"}),
            llm.QuotaExceeded,
            False,
        ),
        (error(400, code="content_filter"), llm.Refusal, False),
        (error(500), llm.ProviderError, True),
        (error(500, headers={"x-should-retry": "false"}), llm.ProviderError, False),
        (error(529, type="overloaded_error"), llm.ProviderError, True),
    ],
)
def test_kind(fault, kind, retryable):
    assert (type(fault), fault.retryable) == (kind, retryable)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({}, 34),
        ({"Retry-After": "2"}, 2),
        ({"Retry-After": "2", "retry-after-ms": "250"}, 0.25),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        *(({"Retry-After": nonsense}, 34) for nonsense in ("soon", "nan", "inf", "1 Jan 99999999999 00:00")),
    ],
)
def test_retry_after(headers, seconds):
    assert error(429, headers=headers, details=quota("PerMinute")).retry_after == seconds


def test_retry_after_a_date():
    assert 3000 < error(503, headers={"retry-after": formatdate(time.time() + 3600)}).retry_after <= 3600


@pytest.mark.parametrize(
    ("message", "sizes"),
    [
        (
            "maximum context length is 8192 tokens. However, your messages resulted in 9000 tokens.",
            (8192, 9000, False),
        ),
        (
            "maximum context length is 8192 tokens. However, you requested 17384 tokens "
            "(1000 in the messages, 16384 in the completion).",
            (8192, 1000, False),
        ),
        (
            "maximum context length is 8,192 tokens. However, you requested about 17384 tokens "
            "(900 of text input, 100 of tool input, 16384 in the output).",
            (8192, 1000, False),
        ),
        (
            "maximum context length is 4096 tokens and your request has 12 input tokens (9 > 4096 - 12)",
            (4096, 12, False),
        ),
        ("Input tokens exceed the configured limit of 272000 tokens.", (272_000, None, True)),
        ("Your input exceeds the context window of this model.", (None, None, False)),
        ("prompt is too long: 210000 tokens > 200000 maximum", (200_000, 210_000, False)),
        (
            "input length and `max_tokens` exceed context limit: 190000 + 16384 > 200000",
            (200_000, 190_000, False),
        ),
        ("Input is too long for requested model.", (None, None, False)),
        (
            "The input token count (1200) exceeds the maximum number of tokens allowed (1000).",
            (1000, 1200, True),
        ),
        ("request (3000 tokens) exceeds the available context size (2048 tokens)", (2048, 3000, False)),
        ("the input length exceeds the context length", (None, None, False)),
    ],
)
def test_overflow(message, sizes):
    fault = error(400, message)
    assert isinstance(fault, llm.ContextOverflow)
    assert (fault.window, fault.input_tokens, fault.input_only) == sizes


def test_overflow_with_its_sizes_in_fields():
    fault = error(500, type="exceed_context_size_error", n_ctx=2048, n_prompt_tokens=3000)
    assert (fault.window, fault.input_tokens, fault.retryable) == (2048, 3000, False)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b'[{"error": {"message": "Bad\\nfield"}}]', "Bad field"),
        (b'{"detail": [{"msg": "Field required"}]}', "Field required"),
        (b'{"Message": "Denied"}', "Denied"),
        (b"upstream closed \xff", "upstream closed \ufffd"),
        (b"<html>" + b"x" * 9000, "The server sent a web page in place of an error."),
        (b"", "The server gave no reason."),
        (b"word " * 79 + b"secret-key-that-would-be-split", "word " * 79 + "…"),
    ],
)
def test_message(body, message):
    assert str(classify(502, {}, body)) == message


def test_exhausted_credit_is_not_retried(wires):
    wires.handler = lambda seen: Fault(429, "You exceeded your current quota.", "insufficient_quota")
    with pytest.raises(llm.QuotaExceeded):
        llm.ask("Hi", retries=3)
    assert len(wires.requests) == 1
