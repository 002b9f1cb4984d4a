"""Judging a sample of live traffic.

The `sampler` chooses calls as they arrive. Their text waits in a queue (`job_store`) for the `worker`, which finds
the question and the `context` in each prompt and runs the evaluators. `text_store` drops old text.
"""
