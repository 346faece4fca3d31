"""`triton-model check`: what would fail on a server, found without one."""
