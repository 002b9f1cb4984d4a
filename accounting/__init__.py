"""The books. A call's way through them, which is also the order of imports from the bottom up:

- `call`, `transcript`, `money` and the other modules here: the records that every package shares.
- `prices`: turns usage into a cost.
- `journal`: the files to which a process appends each call, before any database hears of it.
- `database`: SQLite and PostgreSQL behind one interface, and the schema.
- `ledger`: books the journal's calls, keeps their running sums, and finds them again.
- `reports`: sums them up for people.
- `export`: writes them to a file for other programs.
- `bills`: compares them with a provider's bill.

All of it is internal. The tables are public, and are described in docs/reports.md.
"""
