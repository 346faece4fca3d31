from triton_python_model.presets import ScoredBoxDetection


class TritonPythonModel(ScoredBoxDetection):
    pass
