"""`triton-model compare`: whether two sets of answers are the same."""
