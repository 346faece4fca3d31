from triton_python_model.presets import ImageMatte


class TritonPythonModel(ImageMatte):
    pass
