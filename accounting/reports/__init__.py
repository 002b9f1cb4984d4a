"""Reports on the ledger, one module for each, and the spelling of their figures for people and spreadsheets.

A report is a function from a selection of calls to rows and totals. `tallygate/cli/report/` prints it.
"""
