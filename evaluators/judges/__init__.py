"""Evaluators that need a model, and the judges that answer them.

An evaluator (`judged`, `fact_check`) puts one of the `questions` to a judge, and does not know which kind answers:
`chat_judge` asks a chat model with the text files in `prompts/`, and `local` runs small models on this machine.
"""
