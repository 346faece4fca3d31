from triton_python_model.presets import GflDetection


class TritonPythonModel(GflDetection):
    pass
