"""The files that hold each call until the ledger has it, so that no crash or database outage loses one.

`writer` appends to this process's journal. `reader` follows a journal, our own or one that a dead process left.
"""
