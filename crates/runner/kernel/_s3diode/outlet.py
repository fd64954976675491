"""Takes the texts and the pictures that a cell shows, for its reply."""

from __future__ import annotations

import sys

# The host enforces its own limits. These only keep an honest reply within the size that the host accepts.
MAX_TEXT = 200_000
MAX_IMAGES = 8
MAX_IMAGE_BYTES = 3 << 20


class Outlet:
    def __init__(self) -> None:
        # The PNG and JPEG files for the next reply.
        self.images: list[bytes] = []
        self.images_left_out = 0
        # During `%%capture`, texts and pictures go into this list in place of the reply.
        self.captured: list[str | bytes] | None = None

    def add_text(self, text: str) -> None:
        if self.captured is None:
            print(text)
        else:
            self.captured.append(text)

    def add_image(self, image: bytes) -> None:
        if self.captured is not None:
            self.captured.append(image)
        elif len(self.images) < MAX_IMAGES and len(image) <= MAX_IMAGE_BYTES:
            self.images.append(image)
        else:
            self.images_left_out += 1

    def clear(self) -> None:
        self.images = []
        self.images_left_out = 0


def warn(sentence: str) -> None:
    """Tells the cell's reader of something that does not fail the cell.

    The line goes to standard error, because the reply's own notices are only for what the host knows.
    """
    print(sentence, file=sys.stderr)


def summary_of(error: BaseException) -> str:
    """An exception's name, and the first line of its message."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


def shorten(text: str) -> str:
    """Cuts the middle out of a long text, and escapes lone surrogates, which the host's parser refuses."""
    if len(text) > MAX_TEXT:
        text = text[: MAX_TEXT // 2] + text[-MAX_TEXT // 2 :]
    return text.encode(errors="backslashreplace").decode()


OUTLET = Outlet()
