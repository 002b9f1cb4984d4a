"""SQLite and PostgreSQL behind one `interface`, so that SQL is written once.

`connect` opens either one, and `migrations` holds the schema.
"""
