def test_the_embedding_gets_length_one(load_model):
    document = load_model(".").predict({"embedding": [[3, 4]]})
    assert document["task_outputs"][0]["unspecified"]["raw_outputs"] == [
        {"data": [0.6, 0.8], "data_type": "FP32", "name": "embedding", "shape": [2]}
    ]
