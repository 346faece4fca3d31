from PIL import ImageOps

from triton_python_model import Parameter, PostUnspecifiedModel, PreImageModel


class Inverting(PreImageModel):
    confidence = Parameter(float, 0.5)

    def prepare(self, image):
        return super().prepare(ImageOps.invert(image) if self.confidence > 0.3 else image)


class TritonPythonModel(PostUnspecifiedModel):
    preprocessor = Inverting
