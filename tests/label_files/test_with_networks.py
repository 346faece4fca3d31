"""Label files beside the networks that they are to name."""

import numpy as np
import pytest

from tests.new.creating import create, faults

SCORES = {"y": np.float32([[3, -1, 0]])}


def with_labels(tmp_path, outputs, name, text, *flags):
    (tmp_path / name).write_text(text)
    return create(tmp_path, outputs, "--labels", tmp_path / name, *flags)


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
