"""Evaluation runs over a dataset.

The `runner` takes each case through its answer and its evaluators, within an `allowance`. The `gate` turns the
results into pass or fail, and `comparison` sets two runs side by side. `records` are what `run_store` keeps of a
run, and `wording` puts its report into words.
"""
