"""Wires the proxy, the books and the judges into one running process. The modules here are internal."""
