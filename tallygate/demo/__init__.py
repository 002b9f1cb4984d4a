"""`tallygate demo`: the real proxy over a scripted provider. The modules here are internal."""

NOTICE = "Demo: the provider, its verdicts and the labels are scripted, and the calls are spread over made-up days."
