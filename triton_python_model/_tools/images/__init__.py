"""Running a model on folders of images and clips, for `run`, `predict` and `eval`."""
