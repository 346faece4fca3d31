"""Pure array functions for hooks. Import them from their modules."""
