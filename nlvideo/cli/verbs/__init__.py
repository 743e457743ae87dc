"""The verbs and their arguments. Each imports what it needs as it runs, so `--help` is quick."""
