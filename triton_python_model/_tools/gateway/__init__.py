"""A plain HTTP door to the models of any Triton, and a page to try them on."""
