"""`new`, with no preset, on stand-ins for real exports. `python -m zoo --record` makes them."""

import pytest

from tests.zoo.stand_in import write_export
from zoo import photos, product
from zoo.recording import FOLDER, Recording
from zoo.rows import ROWS
from zoo.substance import why_trivial

RECORDED = [name for name, row in ROWS.items() if row.recorded]
GREY_LEVELS = 1.05  # The samples are rounded.


@pytest.fixture(scope="module", params=RECORDED)
def case(request, tmp_path_factory):
    """A row, the repository that `new` writes for it, the library's answer, and the photo."""
    row, folder = ROWS[request.param], tmp_path_factory.mktemp("export")
    recording, repository = Recording.load(row.name), tmp_path_factory.mktemp("repository")
    product.new(repository, write_export(recording, folder), product.flags(row, folder))
    files = {photos.RECORDED: photos.file(photos.RECORDED, folder)}
    return row, repository, recording.reference, files


def test_the_network_gets_the_librarys_input(case):
    _, repository, reference, files = case
    assert product.input_difference(repository, reference, files) <= GREY_LEVELS


def test_the_answer_is_the_librarys(case):
    row, repository, reference, files = case
    assert product.compare(repository, row, reference, files).shortfalls(product.bound(row)) == []


@pytest.mark.parametrize("name", [name for name in RECORDED if not ROWS[name].stated])
def test_an_export_that_does_not_state_its_recipe_needs_consent(name, tmp_path):
    file, flags = write_export(Recording.load(name), tmp_path), product.flags(ROWS[name], tmp_path)
    assert not product.serves_a_guess(tmp_path / "models", file, flags)


@pytest.mark.parametrize("name", RECORDED)
def test_a_recording_is_current_and_proves_something(name):
    row, reference = ROWS[name], Recording.load(name).reference
    assert reference.recipe == row.recipe
    assert why_trivial(reference.answers, row.confidence) is None


def test_no_recording_is_left_over():
    assert sorted(file.stem for file in FOLDER.iterdir()) == sorted(RECORDED)
