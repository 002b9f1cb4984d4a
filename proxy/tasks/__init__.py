"""Reads from a call which agent run or conversation it may be part of. The ledger does the joining, as it books.

`reading` turns a request and its reply into clues, from the end of the conversation (`history`), as `hashes`.
"""
