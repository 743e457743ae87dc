"""The non-local operation, its block, and the layers of the backbones."""
