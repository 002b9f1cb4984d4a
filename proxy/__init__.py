"""The request path: server, routing, dialects, context budget, relay and telemetry.

`pipeline.py` is the place to start reading. The modules here are internal.
"""
