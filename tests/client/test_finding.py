"""Which files a command reads, and where their pictures go."""

import os
from pathlib import Path

import pytest

from triton_python_model._runs.listing import find_images
from triton_python_model._runs.pictures import picture_paths
from triton_python_model.errors import InvalidInputError


@pytest.fixture(autouse=True)
def linked(tmp_path, monkeypatch):
    """`link` leads to `far/inner`, so `link/..` is `far`. Both places have photos/a.jpg."""
    monkeypatch.chdir(tmp_path)
    for folder in ("photos", "far/photos", "far/inner"):
        Path(folder).mkdir(parents=True)
        Path(folder, "a.jpg").write_text(folder)
    Path("link").symlink_to("far/inner")


@pytest.mark.parametrize("path", ["link/../photos", "link/../photos/a.jpg", "./link/.././photos/"])
def test_a_path_means_what_it_means_to_the_system(path):
    images, _ = find_images([path, "photos"])
    assert [Path(source).read_text() for source in images] == ["far/photos", "photos"]


def test_a_file_is_found_once_under_any_spelling():
    spellings = ["far/../photos", "./photos//a.jpg", os.path.abspath("photos")]
    assert find_images(spellings) == ({"photos/a.jpg": "a.jpg"}, [])


def test_a_path_through_a_missing_folder_stays_as_it_is():
    assert list(find_images(["none/../photos/a.jpg"])[0]) == ["none/../photos/a.jpg"]


def test_every_other_file_is_accounted_for():
    for name in ("b.NEF", "c", ".hidden"):
        Path("photos", name).touch()
    assert find_images(["photos"])[1] == ["photos/b.NEF", "photos/c"]
    assert find_images(["photos", "photos/c"])[1] == ["photos/b.NEF"]
    Path("photos/a.jpg").unlink()
    with pytest.raises(InvalidInputError, match=r"no images.*\.nef \(1\), no suffix \(1\)"):
        find_images(["photos"])


def test_naming_pictures_takes_a_few_tries_each(monkeypatch):
    tries, join = [], os.path.join

    def counting(first, *rest):
        if first == Path("drawn"):
            tries.append(rest)
        return join(first, *rest)

    monkeypatch.setattr(os.path, "join", counting)
    images = {"frame-3.jpg": "frame-3.jpg"} | {f"{n}/frame.jpg": "frame.jpg" for n in range(5000)}
    names = [os.path.basename(path) for path in picture_paths(images, Path("drawn")).values()]
    assert names[:4] == ["frame-3.jpg", "frame.jpg", "frame-2.jpg", "frame-4.jpg"]
    assert len(set(names)) == len(images)
    assert len(images) <= len(tries) <= 3 * len(images)
