"""Reads a provider's bill. `files` is the way in.

`csv_bill` finds one of the `layouts` in a file, and reads its `days` and `numbers`. `api_pages` reads what OpenAI's and
Anthropic's cost and usage APIs answer, and `api_requests` says what to ask them. `labels` reads what a line is for.
"""
