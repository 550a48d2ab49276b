"""The embedded model: Hugging Face weights, run by mistralrs with no server and no key."""

from llm_magic.adapters.providers.local.provider import Local

__all__ = ["Local"]
