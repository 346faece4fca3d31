from pathlib import Path

PHOTO = Path(__file__).parents[2] / "photos" / "coffee.jpg"


def test_the_coffee_is_an_espresso(load_model):
    document = load_model(".").predict(PHOTO)
    assert document["task_outputs"][0]["classification"]["category"] == "espresso"
