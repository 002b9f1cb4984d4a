"""Lays the books beside a provider's bill, and says why they differ. It never changes a booked cost.

- `reading` turns files and the pages of cost APIs into a `bill`.
- `scope` says which upstreams and days a bill is about.
- `pairing` sets what was billed beside what was booked, by day and model; `names` tells which models are the same.
- `causes` explains each difference, and `rate_fit` and `rate_mend` work out the config that mends a wrong rate.
- `reconciliation` runs these steps and gives a `result`, and `store` keeps the last one.
"""
