"""Plain HTTP for the models of any Triton, and a page to try them on."""
