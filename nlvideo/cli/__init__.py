"""The verbs, and all that is drawn on a terminal."""
