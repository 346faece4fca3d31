"""What the tasks that give a map have in common."""

from typing import Any

from triton_python_model.backend.context import Context
from triton_python_model.errors import InvalidInputError
from triton_python_model.formats import Result
from triton_python_model.formats.maps import Map
from triton_python_model.parameters import Parameter, Setting
from triton_python_model.task.base import PostModel


class PostMapModel(PostModel):
    """The base of matte and depth models. With `full_size`, the map is resized to the image."""

    full_size = Parameter(bool, False)
    max_map_pixels = Setting(int, 64_000_000, minimum=1)

    def _triton_result(self, returned: Any, context: Context) -> Result:
        result = super()._triton_result(returned, context)
        assert isinstance(result, Map)
        if not context.parameters["full_size"]:
            return result
        if context.geometry is None:
            raise InvalidInputError("full_size needs the input 'geometry', for the image's size")
        (height, width), limit = context.geometry.image_size, context.parameters["max_map_pixels"]
        if height * width > limit:
            raise InvalidInputError(
                f"the map would be {width} x {height}; the limit is {limit:,} pixels "
                "(max_map_pixels). Leave out full_size, and enlarge it yourself."
            )
        if job := self._triton_hook.job:
            job.map_pixels += height * width
            if job.map_pixels > 2 * limit:
                raise InvalidInputError(
                    f"the request's maps may have {2 * limit:,} pixels in all, which is twice "
                    "max_map_pixels. Send fewer images at once."
                )
        return result.resized((height, width))
