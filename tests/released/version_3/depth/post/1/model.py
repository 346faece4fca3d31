from triton_python_model.presets import ImageDepth


class TritonPythonModel(ImageDepth):
    pass
