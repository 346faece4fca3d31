"""Real photos to try a network on.

The astronaut is by NASA, in the public domain. The cat, by Stefan van der Walt, and the coffee, by
Rachel Michetti, are CC0.
"""

from pathlib import Path

PHOTOS = [Path(__file__).with_name(f"{name}.jpg") for name in ("astronaut", "chelsea", "coffee")]
