"""The frames of video files. This needs the `video` extra."""

from triton_python_model.errors import needs_extra

with needs_extra("video"):
    from triton_python_model.video.decoding import Frame, read_frames

__all__ = ["Frame", "read_frames"]
