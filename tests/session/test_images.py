import base64
import io
import sqlite3

import pandas as pd
import pytest
from IPython.display import Image as ShownImage
from matplotlib.figure import Figure
from PIL import Image

import llm_magic as llm


def encoded(kind="PNG", colour="red"):
    buffer = io.BytesIO()
    Image.new("RGB", (8, 6), colour).save(buffer, kind)
    return buffer.getvalue()


def images_sent(seen):
    content = seen.body["messages"][-1]["content"]
    return [part["image_url"]["url"] for part in content if isinstance(part, dict) and "image_url" in part]


def with_part(**part):
    return [{"role": "user", "content": [{"type": "image_artifact", **part}]}]


def test_every_kind_of_image_becomes_an_image_part(lab, tmp_path):
    path = tmp_path / "named-wrongly.png"
    path.write_bytes(encoded("JPEG"))
    figure = Figure()
    axes = figure.subplots(1, 2)
    pictures = [
        figure,
        axes[0],
        axes,
        Image.new("CMYK", (2, 2)),
        ShownImage(encoded()),
        encoded("WEBP"),
        encoded("GIF"),
        path,
    ]
    reply = llm.ask("Look", attach=pictures)
    kinds = [url[11 : url.index(";")] for url in images_sent(lab.requests[0])]
    assert kinds == ["png"] * 5 + ["webp", "gif", "jpeg"]
    assert "base64" not in str([reply.messages, reply.request])


def test_a_string_is_never_read_as_a_path(lab, tmp_path):
    path = tmp_path / "a.png"
    path.write_bytes(encoded())
    llm.ask("Look", attach=str(path))
    assert lab.requests[0].prompt.endswith("a.png")
    with pytest.raises(llm.InputError, match="Paths are not read"):
        llm.ask(messages=with_part(artifact=str(path)))


def test_an_artifact_is_stored_once_and_works_after_a_restart(lab, restart, monkeypatch):
    described = llm.artifact(encoded())
    assert described == llm.artifact(encoded()) and described["uri"].startswith("artifact://sha256/")
    restart()
    monkeypatch.setattr("__main__.page", described, raising=False)
    for part in (
        {"artifact": described},
        {"artifact": described["uri"], "mime_type": "image/png"},
        {"source_key": "page"},
    ):
        llm.ask(messages=with_part(**part), fresh=True)
        assert images_sent(lab.requests[-1]) == [
            "data:image/png;base64," + base64.b64encode(encoded()).decode()
        ]


@pytest.mark.parametrize(
    ("part", "says"),
    [
        ({"source_key": "x"}, "exactly one"),
        ({"mime_type": "image/jpeg"}, "declared as image/jpeg"),
        ({"detail": "max"}, "detail"),
    ],
)
def test_a_bad_artifact_part_is_refused(lab, part, says):
    with pytest.raises(llm.InputError, match=says):
        llm.ask(messages=with_part(artifact=llm.artifact(encoded()), **part))


def test_a_damaged_artifact_is_found_out_and_can_be_stored_again(lab, home):
    described = llm.artifact(encoded())
    with sqlite3.connect(home / "store.sqlite") as database:
        database.execute("UPDATE artifacts SET data = ?", [encoded(colour="blue")])
    with pytest.raises(llm.InputError, match="damaged"):
        llm.ask(described)
    assert llm.ask(encoded()).text == "pong"


def test_limits_can_be_lowered_and_not_raised(lab):
    llm.ask([encoded()] * 32)
    for pictures, options, says in [
        (33, {}, "limit is 32"),
        (2, {"max_images": 1}, "limit is 1"),
        (2, {"max_image_bytes": 100}, "limit is 100"),
        (33, {"max_images": 33}, "max_images"),
    ]:
        with pytest.raises(llm.LLMError, match=says):
            llm.ask([encoded()] * pictures, **options)
    with pytest.raises(llm.InputError, match="not a PNG"):
        llm.ask(encoded("BMP"))
    assert len(lab.requests) == 1


def test_an_image_column_sends_each_rows_image(lab):
    out = llm.each(
        pd.DataFrame({"photo": [encoded(), encoded(colour="blue"), encoded(), b"junk"]}), "What is {photo}?"
    )
    assert len({url for seen in lab.requests for url in images_sent(seen)}) == len(lab.requests) == 2
    assert out.llm_error.notna().tolist() == [False, False, False, True]


@pytest.mark.parametrize("layout", [None, "tight", "constrained"])
def test_a_figure_keeps_its_address_until_it_changes(layout):
    figure = Figure(layout=layout)
    left, right = figure.subplots(1, 2)
    left.plot([1, 5, 2000])
    figure.colorbar(right.imshow([[1, 2], [3, 4]]))
    first = llm.artifact(figure)
    assert llm.artifact(figure) == first
    left.set_title("Changed")
    assert llm.artifact(figure) != first
