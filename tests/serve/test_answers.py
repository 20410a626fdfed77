"""The server's answers are `predict`'s."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from pycocotools import mask as coco_mask

import transom
from tests.serve.running import picture, post, serving
from transom.api.explain import grad_cam
from transom.deploy.runtime import CONFIG_KEY
from transom.web.serve.schema import answer_schema, answer_type

TASKS = ["classify", "tag", "segment", "detect", "instances"]


def approximately(value):
    if isinstance(value, dict):
        return {key: approximately(each) for key, each in value.items()}
    if isinstance(value, list):
        return [approximately(each) for each in value]
    return pytest.approx(value, abs=1e-4) if isinstance(value, float) else value


def schema_of(model):
    return answer_schema(answer_type(model.task.predictor))


def check_against_predict(model, client):
    """Requests that arrive together, with unlike sizes and thresholds, are each answered as if alone."""
    cases = [(picture(seed, width=80 + 16 * (seed % 3)), (None, None, 0.1, 0.9)[seed % 4]) for seed in range(12)]

    def ask(case):
        return post(client, case[0], name="été.png", **{} if case[1] is None else {"threshold": case[1]})

    with ThreadPoolExecutor(8) as clients:
        responses = list(clients.map(ask, cases))
    for (content, threshold), response in zip(cases, responses, strict=True):
        assert response.json() == approximately(model.predict(content, threshold)[0] | {"image": "été.png"})
        schema_of(model).model_validate(response.json())


@pytest.mark.parametrize("task", TASKS)
def test_each_task_is_served(trained, task):
    model = transom.load(trained(task)[1])
    with serving(model) as client:
        check_against_predict(model, client)
        card = client.get("/model").json()
        assert (card["task"], card["classes"], card["explains"]) == (task, model.classes, True)
        explanation = post(client, picture(), "/explain", index=1).json()
        assert explanation["label"] == model.classes[1]
        np.testing.assert_allclose(explanation["heat"], grad_cam(model, picture(), 1).heat, atol=1e-3)
        assert post(client, picture(), "/explain", index=99).status_code == 422


def test_int8_answers_do_not_depend_on_their_batch(trained):
    model = transom.load(trained("classify")[1], precision="int8")
    with serving(model) as client:
        check_against_predict(model, client)
        assert post(client, picture(), "/explain").status_code == 200


def test_an_onnx_file_is_served(trained, tmp_path):
    """Its logits are the image's mean colour. A real export would take half a minute."""
    graph = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 17]>
        mean_colour (float[batch, 3, height, width] images) => (float[batch, 3] logits) {
            logits = ReduceMean <axes = [2, 3], keepdims = 0> (images)
        }""")
    config = trained("classify")[1] / "model" / "config.json"
    onnx.helper.set_model_props(graph, {CONFIG_KEY: config.read_text("utf-8")})
    onnx.save(graph, tmp_path / "mine.onnx")
    model = transom.load(tmp_path / "mine.onnx")
    with serving(model) as client:
        check_against_predict(model, client)
        assert client.get("/model").json()["explains"] is False
        refusal = post(client, picture(), "/explain")
        assert refusal.status_code == 422 and "ONNX" in refusal.json()["detail"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
def test_a_segmenters_masks_come_on_request(trained):
    model = transom.load(trained("segment")[1])
    with serving(model) as client:
        answer = schema_of(model).model_validate(post(client, picture(), masks=True).json())
    ids = model.predict(picture())[0].prediction.ids
    assert len(answer.classes) == 3
    for region in answer.classes:
        np.testing.assert_array_equal(coco_mask.decode(region["mask"]), ids == region["index"])


def test_a_large_grad_cam_is_shrunk_and_keeps_its_peaks(trained, monkeypatch):
    heat = np.zeros((1024, 2048), np.float32)
    heat[401, 1202] = 1
    monkeypatch.setattr("transom.web.serve.jobs.grad_cam", lambda *given: grad_cam(*given)._replace(heat=heat))
    with serving(transom.load(trained("classify")[1])) as client:
        sent = np.array(post(client, picture(), "/explain").json()["heat"])
    assert sent.shape == (256, 512) and sent[100, 300] == sent.sum() == 1


def test_the_schema_covers_the_routes_and_no_page_loads_from_outside(trained):
    with serving(transom.load(trained("classify")[1])) as client:
        schema = client.get("/openapi.json").json()
        assert [client.get(path).status_code for path in ("/docs", "/redoc")] == [404, 404]
        assert "default-src 'none'" in client.get("/").headers["content-security-policy"]
    paths, answer = schema["paths"], schema["components"]["schemas"]["AnswerSchema"]
    assert set(answer["required"]) == {"image", "width", "height", "top", "unsure"}
    assert set(paths) == {"/predict", "/explain", "/model", "/health"}
    predict = paths["/predict"]["post"]
    assert list(predict["requestBody"]["content"]) == ["multipart/form-data"]
    assert {each["name"] for each in predict["parameters"]} == {"threshold", "masks", "picture"}
    assert {"200", "413", "422", "503"} <= set(predict["responses"])


def test_each_image_far_from_the_training_size_gets_a_warning(trained):
    with serving(transom.load(trained("segment")[1])) as client:
        answers = [post(client, picture(width=width, height=300)).json() for width in (900, 800)]
    warnings = [each["warning"].partition(",")[0] for each in answers]
    assert warnings == ["an image is 900x300", "an image is 800x300"]
