"""Pre-processing that several families of network share."""

from triton_python_model.preprocess import PreImageModel

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class YoloPreprocess(PreImageModel):
    """Letterboxes with the padding value 114, and resizes bilinearly without antialiasing."""

    resize = "letterbox"
    antialias = False


class TorchvisionPreprocess(PreImageModel):
    """torchvision's ImageNet recipe: resize bilinearly to 256, crop the middle 224, normalise."""

    resize = "center_crop"
    crop_fraction = 0.875
    mean = IMAGENET_MEAN
    std = IMAGENET_STD


class TimmPreprocess(TorchvisionPreprocess):
    """timm's ImageNet recipe, which is bicubic. Set `crop_fraction` to the model's `crop_pct`."""

    interpolation = "bicubic"
