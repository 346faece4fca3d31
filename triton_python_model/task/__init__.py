"""The classes to subclass for post-processing, one module for each task."""
