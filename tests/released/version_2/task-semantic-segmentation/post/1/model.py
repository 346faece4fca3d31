from triton_python_model.task.semantic_segmentation import PostSemanticSegmentationModel, Stuffs


class TritonPythonModel(PostSemanticSegmentationModel):
    def post_process_per_image(self, inputs, context):
        # inputs["logits"] is FP32 [2]
        # TODO: turn those into the values below.
        return Stuffs.from_class_map(
            context.geometry.mask_to_image([[-1]]),  # (h, w) class indices; -1 is no class
        )
