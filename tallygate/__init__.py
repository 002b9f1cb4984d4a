"""Tallygate: a proxy that keeps the books on LLM calls, and judges a sample of the answers.

This package is the front: the config, the wiring in `service`, and the command line. It links to `proxy`,
`accounting` and `evaluators`. The library interface is `tallygate.evaluators`.
"""
