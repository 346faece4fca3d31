from triton_python_model.presets import MaskRcnnSegmentation


class TritonPythonModel(MaskRcnnSegmentation):
    pass
