"""Finds the question, and the context that the model was given, in a transcript.

All that the model was given is evidence, unless it is plainly an instruction or the question. `material` takes each
message through these steps, and puts the results together:

1. `unpacking` undoes a framework's packing, such as a chat history pasted into one message.
2. `sections` cuts it by its `markup`, and `headings` says what each part announces.
3. `paragraphs` cuts what nothing marks into sentences, and `moods` tells from its `words` what each one does.
4. `reading` sorts the parts into evidence, instructions and the `question`.
"""

from tallygate.evaluators.live.context.material import Material, material_of

__all__ = ["Material", "material_of"]
