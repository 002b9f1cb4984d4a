"""SQLite and PostgreSQL behind one `interface`, so that SQL is written once.

`connect` opens either one, `migrations` makes the tables, and `schema` says what they are. `side_by_side` runs a
write beside those of other processes.
"""
