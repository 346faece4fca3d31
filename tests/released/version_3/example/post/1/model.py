from triton_python_model import PostUnspecifiedModel


class TritonPythonModel(PostUnspecifiedModel):
    pass
