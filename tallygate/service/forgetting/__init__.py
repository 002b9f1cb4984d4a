"""`tallygate forget`: takes a user's, a session's or a call's text and identifiers out of all that is kept.

`steps` has the order of the work. `archives`, `tables` and `journals` do it, `leftovers` looks for what remains, and
`inventory` says what becomes of every column that can hold text.
"""
