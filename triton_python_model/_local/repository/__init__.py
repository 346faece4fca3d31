"""Reading and writing model repositories, and Triton's rules for them."""
