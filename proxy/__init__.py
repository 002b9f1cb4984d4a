"""The request path: server, routing, dialects, context budget, relay and telemetry.

`pipeline.py` is the place to start reading. Only the names listed here are public.
"""

from tallygate.proxy.context.chunk_budget import max_chunks

__all__ = ["max_chunks"]
