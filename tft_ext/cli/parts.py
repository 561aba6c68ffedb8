"""The input as a Beam pipeline sees it: parts of files, which workers read in order."""

import dataclasses
from collections.abc import Iterator, Sequence
from concurrent import futures
from typing import Any

from tft_ext.cli import console
from tft_ext.cli.formats.base import File
from tft_ext.cli.layout import Layout, Rows


@dataclasses.dataclass(frozen=True)
class Part:
    """A piece of a file, its number among all pieces, and its share of the input's size."""

    file: File
    piece: Any
    number: int
    share: float

    def read(self, layout: Layout, stage: str, carry: bool) -> Iterator[Rows]:
        done = 0.0
        chunks = layout.read(self.file, self.piece, carry)
        # Arrow decodes the next chunk, without the GIL, while this one is used.
        with futures.ThreadPoolExecutor(1) as reader:
            coming = reader.submit(next, chunks, None)
            while (rows := coming.result()) is not None:
                coming = reader.submit(next, chunks, None)
                yield rows
                console.stage(stage, self.share * (rows.done - done))
                done = rows.done
        console.stage(stage, self.share * (1 - done))


def split(files: Sequence[File]) -> list[Part]:
    pieces = []
    for file in files:
        own = file.parts()
        pieces += [(file, piece, file.size / len(own)) for piece in own]
    total = sum(size for _, _, size in pieces)
    return [Part(file, piece, i, size / total) for i, (file, piece, size) in enumerate(pieces)]
