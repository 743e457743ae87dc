"""The verbs, Hydra, and all that is drawn on a terminal."""
