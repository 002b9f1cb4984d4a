"""Turns each provider's usage object into the normal form, with nothing passed over.

Each reader has a table of the fields that it knows. `fields` finds every other count, so that it shows in the books
as something that is not in the cost. `charges` reads a cost that the provider named itself.
"""
