from triton_python_model.task.instance_segmentation import Instances, PostInstanceSegmentationModel


class TritonPythonModel(PostInstanceSegmentationModel):
    def post_process_per_image(self, inputs, context):
        # inputs["logits"] is FP32 [2]
        # TODO: turn those into the values below.
        return Instances.from_input_masks(
            [],  # (n, h, w) logits that span the network's input
            geometry=context.geometry,
            scores=[],  # (n,)
            labels=[],  # (n,) class indices or names
        )
