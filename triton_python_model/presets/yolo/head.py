"""Which layout a YOLO head has. Shapes decide where they can; otherwise the config must.

A head is a table with a row for each candidate: a box, its scores, and then any *extras*, which
are mask coefficients, keypoints or an angle. A *dense* head has a score for every class. Any
other names one class in each row.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from triton_python_model.errors import ConfigError
from triton_python_model.presets import kit
from triton_python_model.presets.kit import Array, Shape, Size

AXIS_ORDERS = ("channels_first", "channels_last")
HEADS = ("v8", "v5", "end_to_end", "before_nms", "rt_detr")
_TOLD_BY_SHAPE = HEADS[:3]  # The others have end_to_end's shape, so they must be set.
_DENSE_COLUMNS = {"v8": 4, "v5": 5}  # Before the class scores: the box, and for v5 objectness.
_ANCHORS_PER_CELL = {"v8": 1, "v5": 3}
_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))


@dataclass(frozen=True)
class Layout:
    head: str
    axis_order: str
    candidates: int
    class_count: int  # 0 where each row names its class
    extras: int

    @property
    def is_dense(self) -> bool:
        return self.class_count > 0

    def table(self, head: Array) -> Array:
        """The head with a row for each candidate."""
        return head.T if self.axis_order == "channels_first" else head

    def agrees_with(self, label_count: int) -> bool:
        return not label_count or self.class_count in (0, label_count)

    def is_on_grid(self, input_size: Size) -> bool:
        """Whether this is a dense head with a candidate for each anchor of each cell."""
        anchors = _ANCHORS_PER_CELL.get(self.head)
        return anchors is not None and is_on_grid(input_size, self.candidates, anchors)


@dataclass(frozen=True)
class Hints:
    """What is known besides the head's shape."""

    head: str | None
    axis_order: str | None
    label_count: int
    extras: int = 0
    keypoint_size: int = 0  # If set, the extras are however many keypoints of this size are left.


def is_on_grid(input_size: Size, candidates: int, anchors: int) -> bool:
    return kit.grid_cells(input_size, candidates, anchors, _STRIDES) is not None


def layouts(shape: Shape, hints: Hints) -> list[Layout]:
    """Return every layout that fits a shape and the settings, ignoring the label file."""
    found = []
    for order, (columns, candidates) in zip(AXIS_ORDERS, (shape, shape[::-1]), strict=True):
        if hints.axis_order not in (None, order):
            continue
        for head in [hints.head] if hints.head else _TOLD_BY_SHAPE:
            is_dense = head in _DENSE_COLUMNS
            rest = columns - _DENSE_COLUMNS.get(head, 6)
            if hints.keypoint_size:
                classes = (hints.label_count or 1) if is_dense else 0
                fits = rest > classes and (rest - classes) % hints.keypoint_size == 0
            else:
                classes = rest - hints.extras
                fits = classes > 0 if is_dense else classes == 0
            if fits:
                found.append(Layout(head, order, candidates, classes, rest - classes))
    return found


@lru_cache(maxsize=64)
def find_layout(shape: Shape, input_size: Size, hints: Hints) -> Layout | None:
    """Return a head's layout, or None if none fits. Raises ConfigError if it is ambiguous."""
    found = layouts(shape, hints)
    if len(found) < 2:
        return found[0] if found else None
    if likeliest := likeliest_of(found, input_size, hints):
        return likeliest
    raise ambiguity_error(shape, input_size)


def likeliest_of(found: Sequence[Layout], input_size: Size, hints: Hints) -> Layout | None:
    """Return the layout that the grids or the labels point to, or None."""
    if on_grid := [layout for layout in found if layout.is_on_grid(input_size)]:
        best = [layout for layout in on_grid if not _may_have_objectness(layout, hints)]
    elif hints.label_count:
        best = [layout for layout in found if layout.agrees_with(hints.label_count)]
    else:
        # Reading a head as end-to-end is safe to try: its class column must then be whole.
        best = [f for f in found if (f.head, f.axis_order) == ("end_to_end", "channels_last")]
    return best[0] if len(best) == 1 and len(on_grid) < 2 else None


def ambiguity_error(shape: Shape, input_size: Size) -> ConfigError:
    return ConfigError(
        f"a head of shape {list(shape)} for a {input_size[1]} x {input_size[0]} input can be read "
        "in several ways. YOLOX needs its own preset, yolox-detection. Set the parameter 'head' of "
        "any other to v8 (box, class scores), v5 (box, objectness, class scores), end_to_end (box, "
        "score, class) or before_nms (the same, before NMS), and 'axis_order' to "
        f"{' or '.join(AXIS_ORDERS)}."
    )


def _may_have_objectness(layout: Layout, hints: Hints) -> bool:
    """YOLOX and YOLOv6 have as many rows as a transposed v8 head, and one more column."""
    is_transposed_v8 = (layout.head, layout.axis_order) == ("v8", "channels_last")
    return is_transposed_v8 and not hints.head and layout.class_count not in (1, hints.label_count)
