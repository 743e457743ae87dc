format: list
