"""Models whose outputs stay the same when some of their parameters trade places."""
