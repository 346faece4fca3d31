from triton_python_model.presets import Tiled


class TritonPythonModel(Tiled):
    pass
