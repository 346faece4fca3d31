"""`triton-model update`: new weights as a new version, and rolling back.

All versions of a Triton model share one config, and each model reloads on its own. So each step
is copied to a model of another name, and nothing that the old version uses is touched. One rename,
of the config of the model that callers use, then takes them from one version to the other.
After that, the old steps are moved aside.
"""
