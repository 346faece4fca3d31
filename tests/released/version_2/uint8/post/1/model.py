from triton_python_model.presets import SoftmaxClassification


class TritonPythonModel(SoftmaxClassification):
    pass
