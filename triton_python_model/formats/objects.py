"""Results that are a list of objects. A task declares its fields; the rest follows from those."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from triton_python_model._tensors import Array, Shape, Size, object_array
from triton_python_model.errors import ResultError
from triton_python_model.formats.arrays import common_length, length_of
from triton_python_model.formats.base import TASK_PLUGINS, TASKS, TRUNCATED, Json, Result, task_key
from triton_python_model.formats.columns import Column, label_names, padded, read_tuple
from triton_python_model.formats.fields import (
    Box,
    ClassId,
    Corners,
    Field,
    Label,
    Number,
    Score,
    field_of,
)
from triton_python_model.formats.fields.attributes import ATTRIBUTES
from triton_python_model.formats.fields.base import declared_fields
from triton_python_model.formats.fields.plain import class_ids
from triton_python_model.formats.fields.positions import box_beside_corners
from triton_python_model.formats.schema import Schema, list_of, record, schema_of
from triton_python_model.labels import Labels
from triton_python_model.ops.boxes import clipped
from triton_python_model.ops.frames import Frame
from triton_python_model.ops.nms import nms
from triton_python_model.ops.quads import box_corners, quad_nms, upright_hulls

if TYPE_CHECKING:
    from typing_extensions import Self


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Objects(Result):
    """A result that lists objects, as parallel arrays. It has `len`, and indexes as arrays do.

    A subclass declares its fields with `field_of`, in the JSON's order. Its tuple of arrays has the
    same order, unless `tuple_order` names another.
    """

    objects_key: ClassVar[str] = "objects"
    tuple_order: ClassVar[Sequence[str]] = ()
    _fields: ClassVar[tuple[Field, ...]] = (ATTRIBUTES,)
    _depend_on_the_image: ClassVar[Sequence[Field]] = _fields
    _depend_on_others: ClassVar[Sequence[Field]] = _fields
    _columns: ClassVar[Sequence[Column]] = ()

    attributes: Mapping[str, Array] = field_of(ATTRIBUTES)
    # Beside corners, the boxes are their hulls, unless an image's edge may have cut them.
    boxes_are_clipped: bool = dataclasses.field(default=False, repr=False)
    # Whether `max_detections` dropped some. The JSON then has `"truncated": true`.
    is_truncated: bool = dataclasses.field(default=False, repr=False)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._fields = tuple(fields_of(cls))
        # Each request would otherwise call these two on every field, mostly for nothing.
        cls._depend_on_the_image = [
            f for f in cls._fields if type(f).fitted_to is not Field.fitted_to
        ]
        cls._depend_on_others = [f for f in cls._fields if type(f).complete is not Field.complete]
        cls._columns = _columns_of(cls)
        cls.tensor_form = [column.form for column in cls._columns]
        if cls.to_body is Objects.to_body:
            cls._triton_schema = _body_schema(cls)

    @classmethod
    def empty(cls) -> Self:
        """Return a result with no objects."""
        listed = [field for field in cls._fields if not field.optional or isinstance(field, Box)]
        nothing: dict[str, Any] = {field.name: [] for field in listed}
        return cls(**nothing)

    def __len__(self) -> int:
        for field in self._fields:
            if (values := getattr(self, field.name)) is not None:
                return len(values)
        return 0

    def values_of(self, kind: type[Field]) -> Any:
        """Return the array of the first field of this kind, or None."""
        return vars(self).get(_name_of_kind(self._fields, kind))

    def checked_values(self) -> dict[str, Any]:
        values = {}
        for field in self._fields:
            given = getattr(self, field.name)
            if given is not None or not field.optional:
                values[field.name] = field.check(given)

        def siblings(kind: type[Field]) -> Any:
            return values.get(_name_of_kind(self._fields, kind))

        if (corners := siblings(Corners)) is not None and (box := self._hull_field()):
            cut = values.get(box.name) if self.boxes_are_clipped else None
            values[box.name] = box_beside_corners(cut, corners)
        count = common_length({k: v for k, v in values.items() if not isinstance(v, dict)})
        checked = {field.name: values.get(field.name) for field in self._fields}
        for field in self._depend_on_others:
            checked[field.name] = field.complete(checked[field.name], count, siblings)
        return checked

    # Making one result from others.

    def __getitem__(self, index: int | slice | Sequence[int] | Array) -> Self:
        rows = np.atleast_1d(np.arange(len(self))[index])
        chosen = {field.name: field.select(values, rows) for field, values in self._present()}
        self._refuse_undeclared_arrays()
        return dataclasses.replace(self, **chosen)

    @classmethod
    def concatenate(cls, results: Iterable[Self]) -> Self:
        """Join results in order. Raises ResultError if their classes or fields do not match."""
        given = list(results)
        for result in given:
            if not isinstance(result, cls) or type(result) is not type(given[0]):
                kinds = sorted({cls.__name__, *(type(other).__name__ for other in given)})
                raise ResultError(f"concatenate takes results of one class; got {kinds}")
        # An empty result says nothing of corners, or of the number of keypoints.
        parts = [result for result in given if len(result)] or given[:1]
        if not parts:
            return cls.empty()
        joined = {field.name: field.join(parts) for field in parts[0]._fields}
        parts[0]._refuse_undeclared_arrays()
        joined["boxes_are_clipped"] = any(part.boxes_are_clipped for part in parts)
        joined["is_truncated"] = any(result.is_truncated for result in given)
        return dataclasses.replace(parts[0], **joined)

    def moved(self, dx: float, dy: float) -> Self:
        """Return the objects, and the results in their attributes, shifted `dx` right and `dy`
        down.

        Raises ResultError if a mask would move by part of a pixel, or covers the whole image.
        """
        moved = {field.name: field.moved(values, dx, dy) for field, values in self._present()}
        return dataclasses.replace(self, **moved)

    def nms(self, iou: float = 0.5, agnostic: bool = False) -> Self:
        """Return the objects that survive non-maximum suppression at `iou`, best first.

        Only objects of one class compete, unless `agnostic`. Corners are used where they exist.
        Raises ResultError without boxes and scores, or unless `iou` is from 0 to 1.
        """
        boxes, corners, scores = self.values_of(Box), self.values_of(Corners), self.values_of(Score)
        if boxes is None or scores is None:
            raise ResultError(f"nms needs boxes and scores, which {type(self).__name__} lacks")
        if not 0 <= iou <= 1:
            raise ResultError(f"iou must be from 0 to 1; got {iou}")
        classes = None if agnostic else self.values_of(Label)
        if classes is not None and self.values_of(ClassId) is not None:
            # Two classes may share a name.
            classes = object_array(list(zip(classes, self.values_of(ClassId), strict=True)))
        if corners is not None:
            return self[quad_nms(corners, scores, iou, classes=classes)]
        return self[nms(boxes, scores, iou, classes=classes)]

    def with_attributes(self, /, **attributes: Any) -> Self:
        """Return a copy with more attributes. Raises ResultError without one item per object."""
        return dataclasses.replace(self, attributes={**self.attributes, **attributes})

    # JSON.

    def to_body(self, labels: Labels) -> Json:
        present = self._present()
        found: list[Json] = [{} for _ in range(len(present[0][1]))]
        for field, values in present:
            if not len(values):  # No objects, or no attributes.
                continue
            for item, value in zip(found, field.write(values, labels), strict=True):
                if value is not None:
                    item[field.key] = value
        body: Json = {self.objects_key: found}
        if self.is_truncated:
            body[TRUNCATED] = True
        return body

    @classmethod
    def from_body(cls, body: Mapping[str, Any]) -> Self:
        found = body[cls.objects_key]
        values: dict[str, Any] = {"is_truncated": True} if body.get(TRUNCATED) else {}
        if found == []:
            return cls.empty()._replace_unchecked(values)
        for field in cls._fields:
            if not field.optional:
                values[field.name] = field.read([item[field.key] for item in found])
            elif any(field.key in item for item in found):
                values[field.name] = field.read([item.get(field.key) for item in found])
        has_corners = _name_of_kind(cls._fields, Corners) in values
        return cls(**values, boxes_are_clipped=True) if has_corners else cls(**values)

    # The plain tuple and the tensor form.

    def to_arrays(self, labels: Labels) -> tuple[Array, ...]:
        return tuple(column.pack(self, labels) for column in self._columns)

    @classmethod
    def from_tuple(cls, arrays: Any) -> Self:
        if length_of(arrays) == 0:
            return cls.empty()
        try:
            return cls(**read_tuple(cls._columns, arrays))
        except ResultError as error:
            columns = "; ".join(str(column) for column in cls._columns)
            raise ResultError(
                f"{error}\nReturn {cls.__name__}(...), or a tuple of: {columns}."
            ) from error

    @classmethod
    def _stack(cls, tuples: Sequence[tuple[Array, ...]], dims: Sequence[Shape]) -> list[Array]:
        return [
            padded(column, [arrays[i] for arrays in tuples], dims[i] if i < len(dims) else ())
            for i, column in enumerate(cls._columns)
        ]

    def _lost_in_tensors(self) -> str | None:
        carried = {name for column in self._columns for name in column.field_names}
        for field, values in self._present():
            if field.name not in carried and len(values) and not isinstance(field, ClassId):
                return field.name
        return None

    def _carry_over_to(self, edited: Self, labels: Labels) -> Self:
        """The tuple has only the classes' names. If those are unchanged, so are their indices."""
        edited = edited._replace_unchecked({"is_truncated": self.is_truncated})
        before, after = self.values_of(Label), edited.values_of(Label)
        if before is None or after is None:
            return edited
        if label_names(before, labels) != label_names(after, labels):
            return edited
        classes = {f.name: v for f, v in self._present() if isinstance(f, Label | ClassId)}
        return edited._replace_unchecked(classes)

    # Used when a model sends a result.

    def _mapped(self, frame: Frame) -> Self:
        values = {f.name: f.mapped(array, frame, self.values_of) for f, array in self._present()}
        if frame.shift is None:
            values["boxes_are_clipped"] = False
            for field in self._fields:
                # A box that was upright in a turned view is oriented in the image.
                if isinstance(field, Corners) and field.name not in values:
                    values[field.name] = frame.points_to_image(box_corners(self.values_of(Box)))
        if "image_size" in vars(self):  # The masks of Instances and Stuffs are now the image's.
            values["image_size"] = None
        return dataclasses.replace(self, **values)

    def _fitted_to(self, image_size: Size) -> Self:
        fitted = {
            field.name: field.fitted_to(values, image_size, self.values_of)
            for field in self._depend_on_the_image
            if (values := getattr(self, field.name)) is not None and len(values)
        }
        if (corners := self.values_of(Corners)) is not None and (box := self._hull_field()):
            hulls = clipped(upright_hulls(corners), image_size)
            fitted |= {box.name: hulls, "boxes_are_clipped": True}
        return self._replace_unchecked(fitted) if fitted else self

    def _with_class_ids(self, labels: Labels | None) -> Self:
        if not (name := _name_of_kind(self._fields, ClassId)) or self.values_of(Label) is None:
            return self
        known = getattr(self, name)
        ids = None if labels is None else class_ids(self.values_of(Label), known, labels)
        return self if ids is known else self._replace_unchecked({name: ids})

    def _present(self) -> list[tuple[Field, Any]]:
        """Each field that is not None, with its values."""
        return [(f, values) for f in self._fields if (values := getattr(self, f.name)) is not None]

    def _hull_field(self) -> Field | None:
        """Return the box field that holds the hulls of the corners, if there is one."""
        return next((field for field in self._fields if type(field) is Box), None)

    def _refuse_undeclared_arrays(self) -> None:
        """Reject arrays that are not fields, whose rows would fall out of step with the objects."""
        for name in self.__dataclass_fields__.keys() - {field.name for field in self._fields}:
            if isinstance(vars(self).get(name), np.ndarray):
                raise ResultError(f"declare {type(self).__name__}.{name} with field_of")


def result_classes(*kinds: type[Field]) -> list[type[Result]]:
    """Return the result class of each task that is imported or installed.

    With `kinds`, return only the classes that have a field of each kind.

    Examples:
        >>> from triton_python_model.formats.fields import Points
        >>> [result.task for result in result_classes(Points)]
        ['TASK_KEYPOINT']
    """
    installed = {task_key(result.task): result for result, _ in TASK_PLUGINS.load_all().values()}
    return [
        result
        for result in (TASKS | installed).values()
        if all(_name_of_kind(getattr(result, "_fields", ()), kind) for kind in kinds)
    ]


@lru_cache(maxsize=256)  # Each request asks many times, and `isinstance` is slow on these classes.
def _name_of_kind(fields: tuple[Field, ...], kind: type[Field]) -> str:
    return next((field.name for field in fields if isinstance(field, kind)), "")


def fields_of(result: Any) -> list[Field]:
    """Return the inherited fields, then the class's own, then the attributes."""
    by_name = {field.name: field for field in (*result._fields, *declared_fields(result))}
    by_name.pop(ATTRIBUTES.name, None)
    fields = [*by_name.values(), ATTRIBUTES]
    for key, count in Counter(field.key for field in fields).items():
        if count > 1:
            raise TypeError(
                f"{count} fields of {result.__name__} have the JSON key {key!r}. "
                'Give each its own, as in Number("depth").'
            )
    return fields


def _columns_of(result: Any) -> list[Column]:
    """A class that only adds to a task keeps that task's columns. A new task gets its own."""
    is_new_task = "task" in vars(result) and declared_fields(result)
    if "_columns" in vars(result) or (result._columns and not is_new_task):
        return list(result._columns)
    by_name = {field.name: field.column() for field in result._fields}
    if unknown := set(result.tuple_order) - by_name.keys():
        raise TypeError(f"tuple_order has {sorted(unknown)}, but the fields are {list(by_name)}")
    columns = [column for name in result.tuple_order or by_name if (column := by_name[name])]
    has_box = any(isinstance(field, Box) for field in result._fields)
    if has_box and any(column.marks_padding for column in columns):
        return columns
    # No box is all -1 by chance, but an empty text may be real. So here every column must agree.
    return [dataclasses.replace(column, marks_padding=True) for column in columns]


def _body_schema(result: Any) -> Schema:
    always: Schema = {}
    sometimes: Schema = {}
    for field in result._fields:
        schema = schema_of(type(field), "write")
        is_filled_in = isinstance(field, Box | Number) or not field.optional
        (always if schema and is_filled_in else sometimes)[field.key] = schema
    objects = list_of(record(always, **sometimes))
    return record({result.objects_key: objects}, truncated={"const": True})
