"""The overview's panels that have no page of their own, one to a module."""
