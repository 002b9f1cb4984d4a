"""WebSockets. `session` relays one connection, `opening` is its handshake, and each `turn` on it is a call of its own.

The handshake and the turns go through the pipeline's own stages. `dialects/sockets` knows the APIs.
"""
