from .backend import Context as Context
from .backend import Inputs as Inputs
from .client import TritonRemoteModel as TritonRemoteModel
from .formats import Classification as Classification
from .formats import Depth as Depth
from .formats import Detections as Detections
from .formats import Embedding as Embedding
from .formats import Instances as Instances
from .formats import Keypoints as Keypoints
from .formats import Matte as Matte
from .formats import RawOutputs as RawOutputs
from .formats import Stuffs as Stuffs
from .formats import Texts as Texts
from .formats import parse_document as parse_document
from .geometry import Geometry as Geometry
from .parameters import Parameter as Parameter
from .parameters import Setting as Setting
from .pipeline import Pipeline as Pipeline
from .pipeline import View as View
from .preprocess import PreImageModel as PreImageModel
from .task.base import PostModel as PostModel
from .task.classification import PostClassificationModel as PostClassificationModel
from .task.depth import PostDepthModel as PostDepthModel
from .task.detection import PostDetectionModel as PostDetectionModel
from .task.embedding import PostEmbeddingModel as PostEmbeddingModel
from .task.instance_segmentation import (
    PostInstanceSegmentationModel as PostInstanceSegmentationModel,
)
from .task.keypoint import PostKeypointDetectionModel as PostKeypointDetectionModel
from .task.matte import PostMatteModel as PostMatteModel
from .task.ocr import PostOcrModel as PostOcrModel
from .task.semantic_segmentation import (
    PostSemanticSegmentationModel as PostSemanticSegmentationModel,
)
from .task.unspecified import PostUnspecifiedModel as PostUnspecifiedModel
from .testing import load_model as load_model

__version__: str
