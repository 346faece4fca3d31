from triton_python_model.presets import ScrfdDetection


class TritonPythonModel(ScrfdDetection):
    pass
