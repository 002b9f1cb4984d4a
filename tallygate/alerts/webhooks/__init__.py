"""The receivers of alerts: what each `webhook` is, the `styles` that they expect, and the `posting`."""
