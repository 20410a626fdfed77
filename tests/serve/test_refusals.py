"""Who and what the server turns away."""

import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import transom
from tests.helpers import noise, save
from tests.serve.running import (
    TOKEN,
    connect,
    encoded,
    picture,
    post,
    raw_request,
    serving,
    status_from,
    wait_until,
)
from transom.web import lifetime, uploads
from transom.web.access import checked_origins
from transom.web.serve import jobs


@pytest.fixture
def model(trained):
    return transom.load(trained("classify")[1])


@pytest.fixture(scope="module")
def client(trained):
    with serving(transom.load(trained("classify")[1])) as client:
        yield client


def hold(monkeypatch):
    """Make predictions wait for the event that this returns. The list gets each batch as it starts."""
    release, batches, predict = threading.Event(), [], jobs.Predict.__call__

    def held(job, images):
        batches.append(images)
        release.wait(30)
        return predict(job, images)

    monkeypatch.setattr(jobs.Predict, "__call__", held)
    return release, batches


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((host, 200) for host in ("localhost", "LOCALHOST:8000", "127.0.0.1:1", "[::1]:8000")),
        *((host, 400) for host in ("site.example", "127.0.0.1.site.example", "localhost@site.example", "0.0.0.0", "")),
    ],
)
def test_the_host_must_be_this_machine(client, host, status):
    assert client.get("/model", headers={"Host": host}).status_code == status


def test_only_the_servers_own_page_may_post(client):
    for origin in ("https://site.example", "null", "http://127.0.0.1:1"):
        response = post(client, picture(), headers={"Origin": origin})
        assert response.status_code == 403 and "access-control-allow-origin" not in response.headers
    assert post(client, picture(), headers={"Origin": str(client.base_url)}).status_code == 200


def test_a_token_guards_all_but_the_page_and_health(model, capfd):
    with serving(model, TOKEN) as client:
        for header in ("", "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer é".encode()):
            assert post(client, picture(), headers={"Authorization": header}).status_code == 401
        assert post(client, picture(), token=TOKEN).status_code == 401
        statuses = [client.get(path).status_code for path in ("/", "/health", "/model", "/openapi.json")]
        assert statuses == [200, 200, 401, 401]
        assert "mine" not in client.get("/").text
        keyed = {"Authorization": f"Bearer {TOKEN}", "Host": "models.example"}
        assert post(client, picture(), headers=keyed).status_code == 200
        assert client.get("/openapi.json", headers=keyed).json()["paths"]["/predict"]["post"]["security"]
    assert TOKEN not in "".join(capfd.readouterr())


def test_a_path_or_a_url_is_never_opened(client, tmp_path):
    for text in (str(save(tmp_path / "a.png", noise())), f"{client.base_url}/health"):
        for response in (
            client.post("/predict", data={"image": text}),
            client.post("/predict", json={"image": text}),
            client.post("/predict", files={"image": (None, text)}),
            post(client, text.encode()),
            post(client, b"", name=text),
        ):
            assert response.status_code == 422


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (b"text", "not an image"), (picture()[:-3000], "truncated"), (b"II*\0" + bytes(40), "damaged")],
    ids=["empty", "text", "cut", "tiff"],
)
def test_a_bad_image_is_named_with_the_cause(client, content, cause):
    for path in ("/predict", "/explain"):
        response = post(client, content, path, name="mine.png")
        assert response.status_code == 422
        assert response.json()["detail"].startswith("mine.png: ") and cause in response.json()["detail"]


@pytest.mark.parametrize("options", [{"threshold": 2}, {"threshold": "nan"}, {"threshold": "x"}, {"treshold": 0.5}])
def test_a_bad_option_is_named(client, options):
    response = post(client, picture(), **options)
    assert response.status_code == 422 and response.json()["detail"].startswith(*options)


def test_no_part_of_a_form_is_passed_over_in_silence(client):
    image = ("image", ("a.png", picture()))
    assert client.post("/predict", files=[image, image]).status_code == 422
    assert client.post("/predict", files=[image], data={"threshold": "0.9"}).status_code == 422


def test_damaged_files_and_forms_never_get_500(client):
    generator, statuses = random.Random(0), set()
    for format in ("PNG", "JPEG", "WEBP", "TIFF", "GIF", "BMP") * 10:
        head, body = raw_request(client.base_url, encoded(noise(16, 16), format))
        body = bytearray(body)
        for _ in range(3):
            body[generator.randrange(min(len(body), 400))] = generator.randrange(256)
        with connect(client.base_url) as connection:
            connection.sendall(head + body)
            statuses.add(status_from(connection))
    assert {200, 400, 422} <= statuses <= {200, 400, 413, 422}


def test_a_large_image_is_refused_from_its_header(client):
    assert post(client, encoded(np.zeros((1000, 1000), np.uint8))).status_code == 200
    # None has pixels to decode. The second is past the limit of every verb, and the third is so once padded.
    for header in (b"P5 1001 1000 255\n", b"P5 20000 20000 255\n", b"P5 500000 1 255\n"):
        response = post(client, header)
        assert response.status_code == 413 and "megapixels" in response.json()["detail"]


def test_a_large_body_is_refused_before_it_is_sent(client):
    with connect(client.base_url) as connection:
        connection.sendall(raw_request(client.base_url, bytes(10**6))[0])
        assert status_from(connection) == 413


def test_a_client_that_sends_all_before_it_reads_still_gets_413(client):
    with connect(client.base_url) as connection:
        connection.sendall(b"".join(raw_request(client.base_url, bytes(30 * 10**6), Connection="close")))
        assert status_from(connection) == 413


def test_a_body_of_unstated_length_is_counted(client):
    def parts(size):
        yield b'--x\r\nContent-Disposition: form-data; name="image"; filename="a.png"\r\n\r\n' + picture()
        yield bytes(size) + b"\r\n--x--\r\n"

    headers = {"Content-Type": "multipart/form-data; boundary=x"}
    assert [client.post("/predict", content=parts(size), headers=headers).status_code for size in (0, 10**6)] == [
        200,
        413,
    ]


def test_a_full_queue_gets_503_and_then_recovers(model, monkeypatch):
    with serving(model, queue=3) as client, ThreadPoolExecutor(5) as clients:
        release, _ = hold(monkeypatch)
        requests = [clients.submit(post, client, picture()) for _ in range(5)]
        wait_until(lambda: sum(request.done() for request in requests) == 2)
        assert client.get("/health").status_code == 200
        release.set()
        responses = sorted((request.result() for request in requests), key=lambda response: response.status_code)
        assert [response.status_code for response in responses] == [200, 200, 200, 503, 503]
        assert responses[-1].headers["retry-after"] == "1"
        assert post(client, picture()).status_code == 200


def test_a_client_that_leaves_frees_its_place_and_is_never_run(model, monkeypatch, capfd):
    with serving(model, queue=2) as client, ThreadPoolExecutor(1) as clients:
        release, batches = hold(monkeypatch)
        first = clients.submit(post, client, picture(0))
        wait_until(lambda: batches)
        head, body = raw_request(client.base_url, picture(1))
        with connect(client.base_url) as half_way, connect(client.base_url) as waiting:
            half_way.sendall(head + body[:1000])
            waiting.sendall(head + body)
            wait_until(lambda: post(client, b"").status_code == 503)
        wait_until(lambda: post(client, b"").status_code == 422)
        release.set()
        assert first.result().status_code == post(client, picture(2)).status_code == 200
    assert batches == [[picture(0)], [picture(2)]]
    assert "Traceback" not in capfd.readouterr().err


def test_a_slow_upload_holds_no_place_and_is_cut_off(model, monkeypatch):
    with serving(model, queue=1) as client:
        head, body = raw_request(client.base_url, picture())
        with connect(client.base_url) as slow:
            slow.sendall(head + body[:1000])
            assert post(client, picture()).status_code == 200
            slow.sendall(body[1000:])
            assert status_from(slow) == 200
        monkeypatch.setattr(uploads, "PATIENCE_SECONDS", 0.3)
        with connect(client.base_url) as dripping:
            dripping.sendall(head)
            for at in range(12):
                dripping.sendall(body[at : at + 1])
                time.sleep(0.1)
            dripping.sendall(body[12:])
            assert status_from(dripping) == 408


def test_only_so_many_uploads_may_be_arriving(client, monkeypatch):
    monkeypatch.setattr(uploads, "MOST_UPLOADS", 1)
    with connect(client.base_url) as slow:
        slow.sendall(raw_request(client.base_url, picture(), Expect="100-continue")[0])
        assert status_from(slow) == 100
        assert post(client, picture()).status_code == 503
    wait_until(lambda: post(client, picture()).status_code == 200)


@pytest.mark.parametrize("after_an_answer", [False, True])
def test_half_a_header_is_closed_after_a_time(client, monkeypatch, after_an_answer):
    monkeypatch.setattr(lifetime, "HEADER_SECONDS", 0.5)
    with connect(client.base_url) as connection:
        if after_an_answer:
            connection.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
            while not connection.recv(4096).endswith(b"}"):
                pass
        connection.sendall(b"POST /predict HTTP/1.1\r\nHost: loc")
        assert connection.recv(4096) == b""


def test_a_video_is_told_that_the_server_takes_images(client):
    refusal = post(client, b"\0\0\0\x18ftypisom" + bytes(64), name="street.MP4")
    assert refusal.status_code == 422 and "is a video, and this server takes images" in refusal.json()["detail"]


@pytest.mark.parametrize("token", [None, TOKEN])
def test_an_allowed_origin_is_let_in_and_no_other(model, token):
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    with serving(model, token, checked_origins("HTTP://localhost:3000/")) as client:
        for origin, allowed in (("http://localhost:3000", True), ("http://localhost:3001", False)):
            assert client.options("/predict", headers=asking | {"Origin": origin}).is_success == allowed
            answer = post(client, picture(), headers={"Origin": origin, "Authorization": f"Bearer {TOKEN}"})
            assert answer.headers.get("access-control-allow-origin") == (origin if allowed else None)
            assert answer.is_success == (allowed or bool(token))


@pytest.mark.parametrize("origin", ["*", "null", "localhost:3000", "http://localhost:3000/app"])
def test_an_origin_is_a_scheme_and_a_host(origin):
    with pytest.raises(transom.InputError, match="--allow-origin"):
        transom.serve("model", allow_origin=[origin])


@pytest.mark.parametrize("route, interrupts", [("/predict", 0), ("/explain", 0), ("/predict", 2)])
def test_a_huge_image_lets_small_ones_pass_and_stops_when_its_client_leaves_or_at_a_second_ctrl_c(
    trained, monkeypatch, route, interrupts
):
    monkeypatch.setattr(jobs, "LONG_WORK_PIXELS", 50_000)
    model, tiles = transom.load(trained("segment")[1]), []
    spec = model.task.spec
    spec.preprocessing = spec.preprocessing.model_copy(update={"size": None, "trained_sizes": None, "tile": 96})
    model.network.register_forward_hook(lambda *_: tiles.append(time.sleep(0.1)))
    with serving(model) as client:
        head, body = raw_request(client.base_url, encoded(np.zeros((96, 9600, 3), np.uint8)))
        with connect(client.base_url) as connection:
            connection.sendall(head.replace(b"/predict", route.encode()) + body)
            wait_until(lambda: tiles)
            assert post(client, picture()).status_code == 200
            for _ in range(interrupts):
                client.server.handle_exit(signal.SIGINT, None)
            if interrupts:
                with suppress(ConnectionError):
                    assert connection.recv(4096) == b""
    assert len(tiles) < 50  # of more than 100; the server's end waits for any work that is left
