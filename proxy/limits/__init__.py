"""Limits on what callers may use.

Spend caps are checked before each attempt, by `spend_caps`. Near a cap, the `reserver` holds a call's exact
`upper_cost` in the database. Far from it, `rough_holds` will do, and a busy account's come out of `leases`.

Rate limits are checked once for each request, by `rate_limits`, and never wait for the database. What a party has used
is a `last_minute`. The workers of one machine keep these in one `rate_file`, and machines tell each other `rate_news`.
"""
