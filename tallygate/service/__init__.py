"""Wiring: builds the proxy, the books and the judges from the config, and keeps them running. All of it is internal.

A `gateway` is the `books`, which live as long as the process, and a `runtime`, which is all that the config decides.
The `supervisor` watches their background jobs. `serving` puts a gateway on a port, and `evaluation` runs judges and
datasets through one.
"""
