"""A loopback server that stands in for a provider, on any wire."""

from tests.standin.responses import Answer, Fault, Raw
from tests.standin.seen import Seen
from tests.standin.server import StandIn

__all__ = ["Answer", "Fault", "Raw", "Seen", "StandIn"]
