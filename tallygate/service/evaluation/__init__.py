"""Connects the evaluators to models, by way of the proxy's own pipeline, so that their calls are priced and booked.

`judges` and `judging` serve live traffic. `eval_session` and the modules around it serve `tallygate eval` and pytest.
"""
