"""From keys to a plan. Hydra only composes the keys; one resolver gives them their meaning."""
