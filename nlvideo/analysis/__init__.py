"""Pictures, reports and exports, made from finished models and runs."""
