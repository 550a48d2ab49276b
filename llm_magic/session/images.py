"""Turns figures, images, bytes and paths into stored artifacts."""

import io
import re
import warnings
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any

from llm_magic.core.classes import is_a
from llm_magic.core.errors import InputError
from llm_magic.core.messages import ARTIFACT_PREFIX, Artifact, Image, Json, Message
from llm_magic.session.options import MAX_IMAGE_BYTES, CallOptions
from llm_magic.store.store import Store

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
_MOST_DRAWINGS = 10
_URI = re.compile(re.escape(ARTIFACT_PREFIX) + "([0-9a-f]{64})")


def _figure(value: Any) -> Any:
    """The matplotlib figure of a figure, an axes, an array of axes or a seaborn grid."""
    if is_a(value, "numpy", "ndarray") and value.dtype == object and value.size:
        value = value.flat[0]
    if is_a(value, "matplotlib.artist", "Artist") or is_a(value, "seaborn.axisgrid", "_BaseGrid"):
        return value.figure.figure
    return None


def is_descriptor(value: object) -> bool:
    return isinstance(value, dict) and str(value.get("uri")).startswith(ARTIFACT_PREFIX)


def is_image(value: object) -> bool:
    return (
        isinstance(value, bytes | bytearray | PurePath)
        or is_descriptor(value)
        or is_a(value, "PIL.Image", "Image")
        or is_a(value, "IPython.core.display", "Image")
        or _figure(value) is not None
    )


def descriptor(artifact: Artifact) -> Json:
    return {
        "uri": artifact.uri,
        "mime_type": artifact.mime_type,
        "size": artifact.size,
        "width": artifact.width,
        "height": artifact.height,
    }


class Images:
    def __init__(self, store: Store, *, to_disk: bool) -> None:
        self._store = store
        self._to_disk = to_disk
        # One request's worth of what was just added, which need not be read back and verified.
        self._at_hand: dict[str, bytes] = {}
        self._room = MAX_IMAGE_BYTES

    def load(self, artifact: Artifact) -> bytes:
        return self._at_hand.get(artifact.sha256) or self._store.image(artifact.sha256)

    def add(self, value: Any, mime_type: str | None = None) -> Artifact:
        if is_descriptor(value):
            return self.find(value, mime_type)
        data = _image_bytes(value)
        kind, width, height = _identify(data, mime_type)
        sha256 = self._store.add_image(data, to_disk=self._to_disk)
        if len(data) <= self._room:
            self._at_hand[sha256] = data
            self._room -= len(data)
        return Artifact(sha256, kind, len(data), width, height)

    def find(self, reference: object, mime_type: str | None = None) -> Artifact:
        """A stored image, by its descriptor or URI."""
        described: Any = reference if isinstance(reference, Mapping) else {"uri": reference}
        match = _URI.fullmatch(str(described.get("uri")))
        if match is None:
            raise InputError(
                f"An artifact is a descriptor from `llm.artifact(image)`, or its {ARTIFACT_PREFIX}… address. "
                "Paths are not read from messages."
            )
        data = self._store.image(match[1])
        kind, width, height = _identify(data, mime_type, described.get("mime_type"))
        return Artifact(match[1], kind, len(data), width, height)


def _image_bytes(value: Any) -> bytes:
    buffer = io.BytesIO()
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    if isinstance(value, PurePath):
        try:
            with open(value, "rb") as file:
                return file.read(MAX_IMAGE_BYTES + 1)
        except OSError as error:
            raise InputError(f"Cannot read the image {value}: {error.strerror}.") from None
    if is_a(value, "IPython.core.display", "Image"):
        if not isinstance(value.data, bytes):
            raise InputError("This IPython image holds no bytes. Make it from a file, or with `embed=True`.")
        return value.data
    if is_a(value, "PIL.Image", "Image"):
        from PIL import ImageOps

        upright = ImageOps.exif_transpose(value)
        # A photograph is ten times the size as PNG.
        if value.format == "JPEG" and value.mode in ("RGB", "L"):
            upright.save(buffer, "JPEG", quality=92)
        else:
            (
                upright
                if value.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
                else upright.convert("RGB")
            ).save(buffer, "PNG")
    elif (figure := _figure(value)) is not None:
        return _drawn(figure)
    else:
        raise InputError(
            f"A {type(value).__name__} is not an image. Pass a figure, a PIL image, bytes or a `Path`."
        )
    return buffer.getvalue()


def _drawn(figure: Any) -> bytes:
    """The same figure must give the same bytes, or running its cell again would pay again."""
    png = b""
    for _ in range(_MOST_DRAWINGS):
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", bbox_inches="tight", metadata={"Software": None})
        png, before = buffer.getvalue(), png
        # A layout engine moves things a little with each drawing, until they settle.
        if png == before or figure.get_layout_engine() is None:
            break
    return png


def _identify(data: bytes, *declared: str | None) -> tuple[str, int, int]:
    from PIL import Image as Pillow

    if len(data) > MAX_IMAGE_BYTES:
        raise InputError("An image is larger than 50 MiB, the limit for a whole request. Scale it down.")
    try:
        # Only the header is read, so its size in pixels is no danger here.
        with (
            warnings.catch_warnings(action="ignore"),
            Pillow.open(io.BytesIO(data), formats=_FORMATS) as image,
        ):
            kind = "image/jpeg" if image.format == "MPO" else f"image/{str(image.format).lower()}"
            width, height = image.size
    except Pillow.DecompressionBombError:
        raise InputError("An image has more pixels than any model takes. Scale it down.") from None
    except (OSError, ValueError):
        raise InputError(
            "These bytes are not a PNG, JPEG, WebP or GIF image. Convert the image, or for a text file "
            "send `path.read_text()`."
        ) from None
    for claim in declared:
        if claim and str(claim).lower().replace("/jpg", "/jpeg") != kind:
            raise InputError(
                f"An image is declared as {claim}, but its bytes are {kind}. Correct `mime_type`."
            )
    return kind, width, height


def images_in(messages: Iterable[Message]) -> list[Artifact]:
    return [
        part.artifact
        for message in messages
        if not isinstance(message.content, str)
        for part in message.content
        if isinstance(part, Image)
    ]


def check_limits(images: list[Artifact], options: CallOptions) -> None:
    if len(images) > options.max_images:
        raise InputError(
            f"The request has {len(images)} images, and the limit is {options.max_images}. Send fewer."
        )
    if (size := sum(image.size for image in images)) > options.max_image_bytes:
        raise InputError(
            f"The request has {size:,} bytes of images, and the limit is {options.max_image_bytes:,}. "
            "Send fewer, or smaller ones."
        )
