"""Sending a request to a provider.

`upstreams` chooses one. An `attempt` is one sending, with its own row in the books. The `relay` carries it out on our
HTTP `client`, passes the reply on while the `meter` reads a copy, and says how the attempt ended.
"""
