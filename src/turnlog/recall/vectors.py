"""Search by meaning. Every vector is compared, which is exact and quick enough for one owner."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from turnlog.errors import UsageError, needs_extra
from turnlog.recall.index import Index
from turnlog.recall.ranking import Scores

DEFAULT_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

Embed = Callable[[list[str]], Sequence[Sequence[float]]]

_BATCH = 128
_EMBEDDED_CHARS = 2000


class LocalModel:
    """A sentence-transformers model, by its name on the Hugging Face hub or from a folder."""

    def __init__(self, name: str = DEFAULT_MODEL) -> None:
        with needs_extra("embeddings"):
            from sentence_transformers import SentenceTransformer
        self.name = name
        try:
            self._model = SentenceTransformer(name)
        except (OSError, ValueError) as error:
            raise UsageError(
                f"cannot load the model {name!r} ({error}); check its name or folder"
            ) from None

    def __call__(self, texts: list[str]) -> Any:
        return self._model.encode_document(texts, show_progress_bar=False)

    def query(self, texts: list[str]) -> Any:
        return self._model.encode_query(texts, show_progress_bar=False)


class Vectors:
    def __init__(self, embed: Embed) -> None:
        with needs_extra("embeddings"):
            import numpy
        self._numpy = numpy
        self._embed = embed
        self._model: str | None = getattr(embed, "name", None)
        self._loaded: tuple[object, Any, Any] = None, None, None

    def catch_up(self, index: Index, progress: Callable[[str], object]) -> None:
        # A function has no name to go by, so it is known by what it makes of one text.
        self._model = self._model or repr(
            self._unit(self._embed(["turnlog 记忆"]))[0].round(2).tolist()[:64]
        )
        query = """SELECT id, substr(text, 1, ?) FROM documents d WHERE id > ? AND NOT EXISTS
            (SELECT 1 FROM vectors v WHERE model = ? AND v.id = d.id) ORDER BY id LIMIT ?"""
        last = done = 0
        while rows := index.db.execute(
            query, [_EMBEDDED_CHARS, last, self._model, _BATCH]
        ).fetchall():
            vectors = self._unit(self._embed([text for _, text in rows])).astype("<f2")
            with index.writing():
                values = [
                    (self._model, id, v.tobytes()) for (id, _), v in zip(rows, vectors, strict=True)
                ]
                index.db.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", values)
            last, done = rows[-1][0], done + len(rows)
            progress(f"embeddings ({done:,})")

    def similarity(
        self, index: Index, text: str, allowed: list[int] | None, count: int
    ) -> tuple[list[int], Callable[[list[int]], Scores]]:
        """The nearest documents, and a way to score any others."""
        ids, matrix = self._matrix(index)
        if not len(ids):
            return [], lambda _: {}
        np = self._numpy
        scores = matrix @ self._unit(getattr(self._embed, "query", self._embed)([text]))[0]
        eligible = np.arange(len(ids)) if allowed is None else np.flatnonzero(np.isin(ids, allowed))
        nearest = eligible[np.argsort(-scores[eligible])[:count]]

        def score(wanted: list[int]) -> Scores:
            found = np.isin(ids, wanted)
            return dict(zip(ids[found].tolist(), scores[found].tolist(), strict=True))

        return ids[nearest].tolist(), score

    def _matrix(self, index: Index) -> tuple[Any, Any]:
        version = (
            index,
            index.db.execute(
                "SELECT count(*), total(id) FROM vectors WHERE model = ?", [self._model]
            ).fetchone(),
        )
        if version != self._loaded[0]:
            rows = index.db.execute(
                "SELECT id, vector FROM vectors WHERE model = ?", [self._model]
            ).fetchall()
            flat = self._numpy.frombuffer(b"".join(vector for _, vector in rows), "<f2").astype(
                "f4"
            )
            self._loaded = (
                version,
                self._numpy.array([id for id, _ in rows]),
                flat.reshape(len(rows), -1) if rows else flat,
            )
        return self._loaded[1:]

    def _unit(self, vectors: object) -> Any:
        matrix = self._numpy.asarray(vectors, "f4")
        if matrix.ndim != 2:
            raise UsageError(
                "an embedding function takes a list of texts, and returns a vector for each"
            )
        return matrix / self._numpy.linalg.norm(matrix, axis=1, keepdims=True).clip(1e-9)
