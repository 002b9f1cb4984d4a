"""Sending a request to a provider.

`routing` chooses one of the `upstreams`, and the `key_guard` keeps from it the keys that are not its own. An `attempt`
is one sending, with its own row in the books. The `relay` carries it out on our HTTP `client`, passes the reply on
while the `meter` reads a copy, and says how the attempt ended.
"""
