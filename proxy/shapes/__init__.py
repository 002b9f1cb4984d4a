"""Measures prompts for the token and savings reports, keeping sizes and hashes and no text.

`choosing` says which calls are examined, and `examining` makes the `Shape` of one: its `parts`, and the `pieces` by
which a report can tell how much of it an earlier call had sent.
"""
