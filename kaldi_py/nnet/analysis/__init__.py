"""Which rows of which nodes a request needs, and in what order."""
