"""The exact-match cache: a repeated request gets the earlier answer, and the provider is not asked.

`lookup` says which requests are the same, `recorder` copies an answer on its way to the client, and `store` keeps
the copies in this process's memory.
"""
