"""Which certificates a provider's connection accepts."""

import ssl
import sys
from pathlib import Path

from llm_magic.core.errors import ConfigError


def add_ca(context: ssl.SSLContext, ca_cert: str) -> None:
    """Trust a further CA, given as PEM text or as a file's path."""
    is_text = "-----BEGIN" in ca_cert
    try:
        if is_text:
            context.load_verify_locations(cadata=ca_cert)
        else:
            context.load_verify_locations(cafile=Path(ca_cert).expanduser())
    except (OSError, ValueError, TypeError):
        what = "is not a valid certificate" if is_text else "names no readable file of certificates"
        raise ConfigError(f"`ca_cert` {what}. Give PEM text, or the path of a PEM file.") from None


def trusting(ca_cert: str | None) -> ssl.SSLContext:
    """The system's trust store, and `ca_cert` too."""
    if sys.platform == "linux" and ssl.get_default_verify_paths().cafile:
        # truststore would use this same file, but read it again for each connection, at 30 ms a time.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.set_default_verify_paths()
    else:
        import truststore

        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if ca_cert:
        add_ca(context, ca_cert)
    return context
