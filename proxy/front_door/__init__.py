"""Where a call comes in.

The HTTP `server` takes it, `routes` reads its path, `intake` reads its body, and `attribution` says who it is for.
"""
