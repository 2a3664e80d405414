"""The HTML report: one offline file that says what was found, and how far to trust it."""
