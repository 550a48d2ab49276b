"""Prompt any model from a notebook, and know what it costs."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that neither `import llm_magic` nor `%load_ext` waits for pandas.
_EXPORTS = {
    "core.completion": ["Usage"],
    "core.errors": [
        "AuthError",
        "BrokenResponse",
        "BudgetExceeded",
        "ConfigError",
        "ContextOverflow",
        "InputError",
        "InvalidAnswer",
        "LLMError",
        "ModelNotFound",
        "ProviderError",
        "QuotaExceeded",
        "RateLimited",
        "Refusal",
        "Timeout",
        "ToolError",
        "Unreachable",
    ],
    "core.messages": ["ToolCall"],
    "session.api": [
        "aask",
        "artifact",
        "ask",
        "budget",
        "forget",
        "layer",
        "price",
        "provider",
        "run_tools",
        "save",
    ],
    "session.estimate": ["Estimate"],
    "session.reply": ["Reply"],
    "experiments.listings": ["layers", "models", "providers", "test", "trust"],
    "experiments.usage": ["usage"],
    "experiments.reprice": ["reprice"],
    "experiments.accuracy": ["summary"],
    "experiments.history": ["history"],
    "notebook.experiments": ["compare", "optimize"],
    "notebook.each": ["aeach", "each"],
    "notebook.magics": ["load_ipython_extension"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'llm_magic' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"llm_magic.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
