"""Finds the question, and the context that the model was given, in a transcript.

All that the model was given is evidence, unless it is plainly an instruction or the question. `sections` cuts a message
by its markup, with `headings` to say what each part announces. `moods` tells what a sentence does. `reading` sorts one
message with these, and `material` puts the messages together.
"""

from tallygate.evaluators.live.context.material import Material, material_of

__all__ = ["Material", "material_of"]
