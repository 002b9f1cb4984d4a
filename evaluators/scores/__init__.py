"""What the evaluators said, what people said of the same answers, and the rates that follow from both.

`score_store` and `label_store` keep them. `statistics` has the intervals and tests, and does no I/O.
`review_sample` draws what people label, `questions` says what they are asked, and `agreement` compares their answers.
"""
