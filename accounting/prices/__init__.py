"""Turns a call's usage into its cost. Nothing here touches the database.

`pricing` is the way in. `finding` takes rates from the config (`catalog`) or the bundled `price_table`, `billing_rules`
adds what that table lacks, and `rates` multiplies them by the call's `units`. `cost_basis` says how a cost is known.
"""
