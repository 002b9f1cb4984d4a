"""The request path. Start with `pipeline`, which takes a call through the rooms in this order:

`front_door` takes it in and reads it, `access` admits it, `context` checks that it fits, `limits` checks that it may
be afforded, and `upstream` sends it and relays the reply. Then `metering`, `closing` and `booking` put it on the
books, and `telemetry` reports it. All that is particular to one API is in `dialects`.

Only the names listed here are public.
"""

from tallygate.proxy.context.chunk_budget import max_chunks

__all__ = ["max_chunks"]
