"""Limits on what callers may use.

Spend caps are checked in the database, before each attempt: `spend_caps`, `reserver`.

Rate limits are checked once for each request, by `rate_limits`, and never wait for the database. What a party has used
is a `last_minute`. The workers of one machine keep these in one `rate_file`, and machines tell each other `rate_news`.
"""
