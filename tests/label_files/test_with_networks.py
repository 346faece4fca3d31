"""Label files beside the networks that they are to name."""

import numpy as np
import pytest

from tests.new.creating import create, faults
from tests.support.networks import MASK_RCNN, yolo_head
from triton_python_model.errors import ConfigError

SCORES = {"y": np.float32([[3, -1, 0]])}


def with_labels(tmp_path, outputs, name, text, **network):
    (tmp_path / name).write_text(text)
    return create(tmp_path, outputs, "--labels", tmp_path / name, **network)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("cat 2\ndog 0\nbird 1", "cat 2"),
        ("0 cat\n1 dog\n2 bird", "0 cat"),
        ("0: cat\n1: dog\n2: bird", "0: cat"),
        ("# classes\ncat\ndog", "# classes"),
        ("id,name\n0,cat\n1,dog", "id,name"),
    ],
)
def test_check_reports_a_file_that_was_put_in_by_hand(tmp_path, text, line):
    made = with_labels(tmp_path, SCORES, "names.txt", "size 1\nsize 2\nBoeing 747")
    (made / "post/labels.txt").write_text(text)
    (found,) = faults(made)
    assert found.is_warning
    assert found.message.startswith(f"labels.txt, line 1: answers would have {line!r}")


@pytest.mark.parametrize(
    "outputs",
    [{"y": np.float32([[3, -1]])}, {"y": np.zeros((1, 2, 64, 64), np.float32)}, {"y": yolo_head()}],
    ids=["classifier", "segmenter", "detector"],
)
@pytest.mark.parametrize(
    ("text", "cause"),
    [("id,name\n1,cat\n2,dog", "Class 0 has no name: ids start at 0"), ("name\na\nb\nc", "Give")],
)
def test_another_count_of_names_is_refused_for_that_cause(tmp_path, outputs, text, cause):
    with pytest.raises(ConfigError, match=f"3 labels, but the network has 2 classes. {cause}") as e:
        with_labels(tmp_path, outputs, "names.csv", text)
    assert "known family" not in str(e.value)


def test_an_rcnn_needs_its_background(tmp_path):
    with pytest.raises(ConfigError, match=r"calls it 'cat'\. Put the name `background` first"):
        with_labels(tmp_path, MASK_RCNN, "names.txt", "cat\ndog", free_rows=True)
    made = with_labels(tmp_path, MASK_RCNN, "names.txt", "1: cat\n2: dog", free_rows=True)
    assert (made / "post/labels.txt").read_text() == "0\ncat\ndog\n"
