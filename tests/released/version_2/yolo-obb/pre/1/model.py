from triton_python_model.preprocess import PreImageModel


class TritonPythonModel(PreImageModel):
    pass
