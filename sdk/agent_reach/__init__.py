"""Discover and call a company's tools through an Agent-Reach gateway, and offer your own functions behind it."""

from agent_reach.adapters import NotFound, ReachContext, ReachPoint, Rejected, Unavailable, adapter
from agent_reach.clients import AsyncReachClient, ReachClient
from agent_reach.host import Host, serve
from agent_reach.results import ReachError, Result

__all__ = [
    "AsyncReachClient",
    "Host",
    "NotFound",
    "ReachClient",
    "ReachContext",
    "ReachError",
    "ReachPoint",
    "Rejected",
    "Result",
    "Unavailable",
    "adapter",
    "serve",
]
