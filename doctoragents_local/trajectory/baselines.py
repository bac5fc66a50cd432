"""One call a patient: on the latest part of the record, or on the parts that are nearest the question."""

from collections.abc import Sequence

from markupsafe import Markup

from doctoragents_local.llm.fitting import fitting
from doctoragents_local.llm.protocol import Embedder
from doctoragents_local.trajectory.calls import Call, Steps
from doctoragents_local.trajectory.chunks import as_xml, pieces
from doctoragents_local.trajectory.reader import Reading, RecordReader
from doctoragents_local.trajectory.record import Entry, Record

PIECE = 256  # tokens of a long entry that are kept or left together


class Baselines:
    """The two baselines that read a record in one call."""

    def __init__(self, reader: RecordReader, embedder: Embedder, tokens: int | None) -> None:
        """Each reads as much as the model's context holds, or else `tokens`."""
        self._llm, self._method, self._embedder = reader.llm, reader.method, embedder
        empty = sum(map(self._llm.count, self._method.prompt("direct", record="", now="0" * 24)))
        room = self._llm.room(self._method.decision_tokens) - empty
        self._budget = min(tokens or room, room)
        self._question = embedder.embed(self._method.background, query=True)

    def latest(self, record: Record) -> Steps[list[Reading]]:
        """Decide from as much of the record's end as fits."""
        entries = self._pieces(record)
        return (yield from self._decide(record, entries, range(len(entries))[::-1]))

    def retrieval(self, record: Record) -> Steps[list[Reading]]:
        """Decide from as many of the entries nearest to the question as fit."""
        entries = self._pieces(record)
        near = [round(float(self._embedder.embed(entry.text) @ self._question), 5) for entry in entries]
        order = sorted(range(len(entries)), key=lambda at: (-near[at], -at))
        return (yield from self._decide(record, entries, order))

    def _pieces(self, record: Record) -> list[Entry]:
        return pieces(record, self._llm.count, min(PIECE, self._budget // 2))

    def _decide(self, record: Record, entries: Sequence[Entry], order: Sequence[int]) -> Steps[list[Reading]]:
        def render(size: int) -> str:
            return as_xml([entries[at] for at in sorted(order[:size])], record.patient)

        size, _ = fitting([len(entries[at].xml(None)) for at in order], render, self._llm.count, self._budget)
        method, run = self._method, Reading()
        prompt = method.prompt("direct", record=Markup(render(size)), now=record.now)
        [answer] = yield [Call("direct", record.subject, prompt, method.decision, method.decision_tokens)]
        run.decide(answer)
        return [run]
