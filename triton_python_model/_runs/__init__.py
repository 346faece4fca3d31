"""Running a model on folders of images and clips, for `run`, `predict` and `eval`."""

import os

JPEG = {".jpg", ".jpeg", ".jpe", ".jif", ".jfif", ".pjpeg", ".mpo"}
DECODED = JPEG | {".png", ".apng", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif"}
# These are sent too: a model's own decoder may read them, and else each gets its error. Cameras'
# raw files are not: they tend to lie beside JPEGs of the same photos.
_REFUSED = {
    *(".heic", ".heif", ".hif", ".jxl"),
    *(".jp2", ".j2k", ".jpf", ".jpx"),
    *(".pbm", ".pgm", ".ppm", ".pnm"),
}
IMAGES = DECODED | _REFUSED
CLIPS = {
    *(".mp4", ".m4v", ".mov", ".3gp", ".3g2", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv"),
    *(".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts", ".mxf", ".ogv", ".dv"),
    *(".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg", ".y4m"),
}


def suffix_of(file: str) -> str:
    return os.path.splitext(file)[1].lower()


def is_clip(file: str) -> bool:
    return suffix_of(file) in CLIPS
