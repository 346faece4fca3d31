from triton_python_model.presets import RetinaFaceKeypoints


class TritonPythonModel(RetinaFaceKeypoints):
    pass
