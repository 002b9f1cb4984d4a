"""Evaluators that need a model, and the judges that answer them.

An evaluator (`judged`, `fact_check`) puts one of the `questions` to a judge, and does not know which kind answers.
`local` runs small models on this machine. `chat_judge` asks a `chat_model`: `prompting` words the question from the
text files in `prompts/`, `chat_features` sends it, and `verdicts` reads the reply.
"""
