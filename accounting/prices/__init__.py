"""Turns a call's usage into its cost. Nothing here touches the database.

`pricing` is the way in. It takes rates from the config (`catalog`) or from the bundled table (`price_table`), and
`rates` multiplies them out. `cost_basis` says in words how a cost is known.
"""
