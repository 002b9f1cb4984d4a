"""`tallygate archive`: old calls leave the ledger for Parquet files, and the roll-ups go on counting them.

`staying` says which calls must not go yet. `moving` moves the others, and `recalling` brings some back. Both leave it
to `finishing` to make a file agree with the ledger. `locating` finds the files again, and `checking` reads them for
damage. `rows` and `parquet` are a call's two forms; `parquet` alone needs the `archive` extra. The ledger's own record
of the files is in `ledger/archive_store.py`.
"""
