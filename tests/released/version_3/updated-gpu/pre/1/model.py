from triton_python_model import PreImageModel


class TritonPythonModel(PreImageModel):
    pass
