from triton_python_model.presets import YoloxDetection


class TritonPythonModel(YoloxDetection):
    pass
