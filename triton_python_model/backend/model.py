"""The base of every class that users subclass: what Triton calls, and what a subclass may set."""

from abc import ABC
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from triton_python_model.backend import triton
from triton_python_model.backend.driver import Driver
from triton_python_model.backend.warm_up import warm_up
from triton_python_model.errors import ConfigError
from triton_python_model.geometry import MAX_IMAGE_PIXELS
from triton_python_model.parameters import Setting

if TYPE_CHECKING:
    from typing_extensions import Self


class Model(ABC):
    """Subclasses add attributes freely, so the library's state and logic are all in one object,
    the driver, which has the steps of `execute`.
    """

    input_names: Sequence[str] = ()
    output_names: Sequence[str] = ()
    keep_batch_axis = False

    max_image_pixels = Setting(int, MAX_IMAGE_PIXELS, minimum=1)
    fixed_batch = Setting(int, minimum=1, attribute=False)
    send_metrics = Setting(bool, True, attribute=False)
    warm_up_at_load = Setting(bool, False, attribute=False)

    _driver_type: ClassVar[type[Driver[Any]]]
    _triton_driver: Driver[Any]

    def __new__(cls, *_: Any, **__: Any) -> "Self":
        model = super().__new__(cls)

        def initialize(args: Mapping[str, str]) -> None:
            type(model).initialize(model, args)
            driver = vars(model).get("_triton_driver")
            if driver and driver.settings["warm_up_at_load"]:
                warm_up(driver)

        # Triton finds this one, and `super()` does not. So warm-up follows a subclass's own set-up.
        if triton.is_real():
            vars(model)["initialize"] = initialize
        return model

    def __init__(
        self, input_names: Sequence[str] | None = None, output_names: Sequence[str] | None = None
    ) -> None:
        """Names that are left out are the config's, in its order."""
        if input_names is not None:
            self.input_names = input_names
        if output_names is not None:
            self.output_names = output_names

    def initialize(self, args: Mapping[str, str]) -> None:
        """Triton calls this once, at load. An override calls `super().initialize(args)` first."""
        self._triton_driver = self._driver_type(self, args)

    def execute(self, requests: Iterable[Any]) -> list[Any]:
        """Triton calls this with one or more requests. Each gets its own response."""
        if "_triton_driver" not in vars(self):
            fault = ConfigError("initialize() must call super().initialize(args)")
            return [triton.error_response(fault, type(self).__name__) for _ in requests]
        return [self._triton_driver.respond(request) for request in requests]

    def finalize(self) -> None:
        """Triton calls this once, at unload."""
        if "_triton_driver" in vars(self):
            self._triton_driver.close()
