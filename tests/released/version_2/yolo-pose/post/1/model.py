from triton_python_model.presets import YoloPose


class TritonPythonModel(YoloPose):
    pass
