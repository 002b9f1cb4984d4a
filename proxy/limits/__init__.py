"""Limits on what callers may use, checked before each attempt is sent: today, the spend caps."""
