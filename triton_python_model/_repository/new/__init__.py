"""`triton-model new`: from a network's file to a repository that serves it."""
