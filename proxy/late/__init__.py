"""Work that is billed after the call that starts it: batches, and background responses.

`batch_calls` is the pipeline's stage for them. `manifests` sums up what a batch asks for, `results` turns lines of
results into calls, `links` keeps a download from going round the proxy, and `polling` asks for results that no app
reads here. What they find goes to the journal as `accounting.late_news`, and the ledger decides what is new.
"""
