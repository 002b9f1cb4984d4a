"""Evaluators of a user's own, as the config would load them."""

from tallygate.evaluators import EvaluationResponse


class Echo:
    """Reports what it was shown."""

    name = "echo"

    def __init__(self, fail_on=None):
        self.fail_on = fail_on

    async def evaluate(self, request):
        if request.response == "explode":
            raise RuntimeError("it exploded")
        if request.response == "no number":
            return EvaluationResponse("pass", score="high")
        shown = {"question": request.user_text, "documents": [document.text for document in request.documents]}
        verdict = "fail" if self.fail_on and self.fail_on in request.response else "pass"
        return EvaluationResponse(verdict, feedback=request.response, metadata=shown)
