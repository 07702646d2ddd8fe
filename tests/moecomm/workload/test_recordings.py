import base64
import json
import os
import pickle
from dataclasses import replace

import numpy as np
import pytest

from moecomm._model.model import Model
from tests.moecomm.files_support import assert_survives_damage, npy, read_recording, refused

MODEL = Model(name="m", hidden=8, num_experts=256, top_k=2, width=8, layers=4, moe_layers=(1, 3))
IDS = np.array([[[1, 2], [255, 0]], [[3, 4], [7, 5]], [[5, 6], [9, 8]], [[7, 8], [0, 1]]])
WITH_DENSE = np.insert(IDS, [0, 1], 0, axis=1)


def b64(data):
    return base64.b64encode(data).decode()


def vllm(*arrays):
    return json.dumps({"choices": [{"routed_experts": b64(npy(array))} for array in arrays]})


def raw(array):
    return array.astype("<i4").tobytes()


def sglang(array):
    return json.dumps({"text": "", "meta_info": {"routed_experts": b64(raw(array))}})


def sglext(array, **more):
    return json.dumps({"choices": [], "sglext": {"routed_experts": b64(raw(array))}} | more)


def batch(*bodies):
    """Batch output, after a request that failed."""
    lines = [{"response": {"status_code": 200, "body": json.loads(body)}} for body in bodies]
    return "\n".join(map(json.dumps, [{"response": None, "error": {"code": 400}}, *lines]))


def stream(*events):
    """The ids come when a request ends, after events with text alone."""
    text = json.dumps({"choices": [{"delta": {"content": "data: [DONE]"}}], "sglext": None})
    return "".join(f"data: {event}\n\n" for event in (text, text, *events, "[DONE]"))


def of(request, event, **choice):
    """An event with its request's id."""
    event = json.loads(event)
    event.get("meta_info", event)["id"] = request
    for own in event.get("choices", []):
        own.update(choice)
    return json.dumps(event)


@pytest.fixture
def read(tmp_path):
    def read(content, model=MODEL, layer=3):
        (tmp_path / "r").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_recording(tmp_path / "r", model, layer)

    return read


FORMS = {
    **{dtype: npy(IDS.astype(dtype)) for dtype in ("u1", "u2", "i2", ">i4", "f4")},
    "fortran order": npy(np.asfortranarray(IDS)),
    "dense layers too": npy(WITH_DENSE),
    "one layer": npy(IDS[:, 1:]),
    "no layer axis": npy(IDS[:, 1]),
    "vllm": vllm(IDS),
    "vllm in utf-16": vllm(IDS).encode("utf-16"),
    "vllm, two choices": vllm(IDS[:1], IDS[1:]),
    "vllm, an empty choice": vllm(IDS[:0], IDS, IDS[:0]),
    "sglang, an empty response": f"[{sglang(IDS)}, {sglang(IDS[:0])}]",
    "lists, an empty one": json.dumps([{"routed_experts": ids} for ids in ([], IDS.tolist())]),
    "vllm, a log": vllm(IDS[:1]) + "\r\n" + vllm(IDS[1:]) + "\r\n",
    "vllm's base64 alone": b64(npy(IDS)),
    "sglang": sglang(IDS),
    "sglang with dense layers": sglang(WITH_DENSE),
    "sglang, a batch": f"[{sglang(IDS[:3])}, {sglang(IDS[3:])}]",
    "sglang's base64 alone": b64(raw(IDS)) + " \t\r\n",
    "sglang's extension": sglext(WITH_DENSE),
    "sglang's extension, beside the choices that it repeats": sglext(
        IDS[:1], choices=[json.loads(sglang(part)) for part in (IDS[:1], IDS[1:])]
    ),
    "sglang's extension in a choice": json.dumps(
        {"choices": [{"sgl_ext": {"routed_experts": b64(raw(IDS))}}]}
    ),
    "vllm, the prompt apart": json.dumps(
        {
            "choices": [{"routed_experts": IDS[3:].tolist()}],
            "prompt_routed_experts": IDS[:3].tolist(),
        }
    ),
    "vllm, batch output": batch(vllm(IDS[:1]), vllm(IDS[1:])),
    "sglang, batch output": batch(sglext(IDS)),
    "vllm, a stream": stream(vllm(IDS)),
    "sglang, a stream": stream(sglang(IDS)),
    "a cumulative stream": stream(*(sglang(IDS[:n]) for n in (0, 1, 2, 4, 4))),
    "a stream of new tokens": stream(vllm(IDS[:1]), vllm(IDS[1:3]), vllm(IDS[3:])),
    "new tokens, and then all": stream(vllm(IDS[:1]), vllm(IDS[1:3]), vllm(IDS)),
    "the extension after the choices": stream(vllm(IDS), sglext(IDS)),
    "two cumulative requests at once": stream(
        *(of(id, sglang(IDS[at : at + n])) for n in (1, 2) for id, at in (("a", 0), ("b", 2)))
    ),
    "two cumulative choices": stream(
        *(of("a", vllm(IDS[at : at + n]), index=at // 2) for n in (1, 2) for at in (0, 2))
    ),
    "cumulative events in a log": "\n".join(of("a", sglang(IDS[:n])) for n in (2, 4)),
    "two streams": stream(sglext(IDS[:1])) + stream(sglext(IDS[1:])),
    "a stream saved on Windows": stream(sglext(IDS)).replace("\n", "\r\n").encode("utf-16"),
    "a stream with CR and no spaces": stream(vllm(IDS)).replace("\n", "\r").replace(": ", ":"),
    "a stream with other fields": ": ping\n\nevent: message\nid: 1\n" + stream(vllm(IDS)),
    "an event of several lines": "data: " + vllm(IDS).replace(" ", "\ndata: ") + "\n\n",
    "a table, titled like an event": "data: layer 3\ne0,e1\n255,0\n7,5\n9,8\n0,1",
    "quoted": json.dumps(b64(raw(IDS))).encode("utf-8-sig"),
    "wrapped": base64.encodebytes(raw(IDS)),
    "lists": json.dumps(IDS.tolist()),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_the_same(read, form):
    ids = read(FORMS[form]).expert_ids
    assert ids.dtype == np.int64 and ids.tolist() == [[255, 0], [7, 5], [9, 8], [0, 1]]


@pytest.mark.parametrize(
    "content",
    [
        vllm(IDS, IDS),
        stream(vllm(IDS, IDS)),
        vllm(IDS) + vllm(IDS),
        2 * stream(sglang(IDS)),
        stream(of("a", sglang(IDS)), of("b", sglang(IDS))),
    ],
    ids=["choices", "choices in a stream", "a log", "streams", "requests in a stream"],
)
def test_equal_answers_all_count(read, content):
    assert read(content).expert_ids.tolist() == 2 * IDS[:, 1].tolist()


def test_a_note_tells_of_repeated_tokens(read):
    assert "count once" in read(FORMS["a cumulative stream"]).notes[-1]
    assert read(FORMS["a stream of new tokens"]).notes == ()


def test_new_tokens_may_repeat_the_experts_of_one_layer(read):
    events = vllm(np.array([[[1, 2], [3, 4]]])), vllm(np.array([[[5, 6], [3, 4]]]))
    assert read(stream(*events)).expert_ids.tolist() == [[3, 4], [3, 4]]


def test_routing_that_is_not_read_is_named(read):
    ids = IDS.tolist()
    stray = {"choices": [{"message": {"routed_experts": ids}}], "return_routed_experts": True}
    with refused("move the ids at 'choices[0].message.routed_experts' there"):
        read(json.dumps(stray))
    found = read(json.dumps(stray | {"routed_experts": ids, "draft_routed_experts": ids}))
    assert len(found.expert_ids) == 4
    assert found.notes == (
        "This looks like routing, and is not read: 'choices[0].message.routed_experts' and 1 more.",
    )
    assert not any("not read" in note for form in FORMS.values() for note in read(form).notes)


def test_layers_go_by_the_models_numbers(read):
    assert read(npy(IDS), layer=1).expert_ids.tolist() == [[1, 2], [3, 4], [5, 6], [7, 8]]


def test_tokens_that_were_not_recorded_are_left_out(read):
    recording = read(npy(np.insert(IDS, 0, 0, axis=0).astype("u1")))
    assert np.array_equal(recording.expert_ids, IDS[:, 1])
    assert recording.notes == ("Tokens left out as not recorded: 1.",)


BAD = {
    "means not recorded: choose --layer from 1": npy(IDS * [[1], [0]]),
    "layer 3: token 0 names expert 256": npy(IDS + 1),
    "token 1 names expert 7 twice": npy(np.where(IDS == 5, 7, IDS)),
    "token 0 has 127.5": npy(IDS / 2),
    "token 0 has nan": npy(IDS * np.nan),
    "the shape is [4, 2, 1]": npy(IDS[..., :1]),
    "holds 3 layers, but the model has 4 (2 with experts)": npy(WITH_DENSE[:, 1:]),
    "there are no tokens": npy(IDS[:0]),
    "no tokens: record it again": vllm(IDS[:0], IDS[:0]),
    "not all numbers": npy(IDS > 1),
    "holds pickled Python objects": npy(IDS.astype(object)),
    "pickled Python objects": vllm(IDS.astype(object)),
    "is a pickle or an archive": pickle.dumps(IDS),
    "not a valid .npy file": npy(IDS).replace(b"(4, 2, 2), }" + b" " * 9, b"(4000000000, 2, 2), }"),
    "--enable-return-routed-experts": '{"choices": [{"routed_experts": null}]}',
    "return_routed_experts: true": stream(),
    "[2].response.body.choices[0].routed_experts, layer 3": batch(vllm(IDS), vllm(IDS + 1)),
    "line 5 column": stream(vllm(IDS))[:-30],
    "has 'HTTP/1.1 200 OK' above its JSON": "HTTP/1.1 200 OK\n\n" + stream(vllm(IDS)),
    "choices[1].routed_experts, layer 3: token 0": vllm(IDS, IDS + 1),
    "meta_info.routed_experts: 60 bytes do not make": sglang(IDS.ravel()[1:]),
    "has '// saved' above its JSON": "// saved\n" + vllm(IDS),
    "neither whole base64": b64(raw(IDS))[:-3],
    "this is not text": raw(IDS) + b"\1",
    "no rows of expert ids": "",
}


@pytest.mark.parametrize("message", BAD)
def test_refusals(read, message):
    with refused(message):
        read(BAD[message])


def test_zeros_are_no_hot_expert_at_top_1(read):
    with refused("not recorded"):
        read(npy(np.zeros((4, 2, 1), "u1")), replace(MODEL, top_k=1))


@pytest.mark.parametrize(("start", "limit"), [("1,2\n", "32 MiB"), ("{", "512 MiB")])
def test_a_huge_file_is_refused_unread(tmp_path, start, limit):
    (tmp_path / "r").write_text(start * 5000)
    os.truncate(tmp_path / "r", 1 << 30)
    with refused(limit):
        read_recording(tmp_path / "r", MODEL, 1)


@pytest.mark.parametrize(
    "form", ["i2", "f4", "vllm", "sglang", "sglang's base64 alone", "lists", "vllm, a stream"]
)
def test_damage(read, tmp_path, form):
    read(FORMS[form])
    assert_survives_damage(tmp_path / "r", lambda: read_recording(tmp_path / "r", MODEL, 3))
