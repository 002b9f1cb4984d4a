"""Puts calls into tasks: agent runs and conversations.

`names` has the tasks that the app names. For the others, `joining` matches each request with the reply that it carries
on from, among the recent ones in `link_store`, and `loops` says whether the steps so far go round in circles.
`summaries` keeps the sums by which the dearest tasks are found.
"""
