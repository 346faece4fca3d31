from triton_python_model.presets import YuNetKeypoints


class TritonPythonModel(YuNetKeypoints):
    pass
