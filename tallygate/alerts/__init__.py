"""Alerts: one message when something goes wrong, and one when it is over.

`rules/` read the books. `looking` turns their readings into alerts in the `store`, which queues messages in the
`outbox`, and `delivery` posts them to `webhooks/`. `pulse` and `outage` speak up when the database itself has failed.
"""
