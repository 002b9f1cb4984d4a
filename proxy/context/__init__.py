"""Does the prompt fit the model's window?

`check` decides, from the model's window (`windows`) and a count (`prompt_size`, `vocabulary`, `image_tokens`). If the
config asks for it, `trimming` shortens the prompt. `truncation` notices afterwards that a server cut it.
"""
