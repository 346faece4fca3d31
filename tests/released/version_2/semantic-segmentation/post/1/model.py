from triton_python_model.presets import SemanticSegmentation


class TritonPythonModel(SemanticSegmentation):
    pass
