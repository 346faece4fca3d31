from triton_python_model.presets import ImageEmbedding


class TritonPythonModel(ImageEmbedding):
    pass
