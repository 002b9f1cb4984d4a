"""The books: the shared records, prices, the journal, the database, the ledger and its reports.

The modules here are internal. The tables that they write are public, and are described in docs/reports.md.
"""
