"""Commands on their way to one agent."""

from dataclasses import dataclass

from workbench.protocol.messages import Command, Reply, Request, Response

_MOST_AT_ONCE = 64


@dataclass
class Call:
    run: str
    command: Command
    reply: Reply | None = None


class Calls:
    """One request is out at a time, so commands keep their order however often it is sent again."""

    def __init__(self, resend_s: float) -> None:
        self._resend_s = resend_s
        self._queued: list[Call] = []
        self._out: list[Call] = []
        self._id = 0
        self._sent_at = 0.0

    def add(self, run: str, command: Command) -> Call:
        self._queued.append(Call(run, command))
        return self._queued[-1]

    def due(self, boot: str, now: float) -> Request | None:
        if self._queued and not self._out:
            self._out, self._queued = self._queued[:_MOST_AT_ONCE], self._queued[_MOST_AT_ONCE:]
            self._id += 1
        elif not self._out or now - self._sent_at < self._resend_s:
            return None
        self._sent_at = now
        return Request(id=self._id, boot=boot, commands=tuple((call.run, call.command) for call in self._out))

    def answer(self, response: Response) -> None:
        if response.id == self._id and len(response.replies) == len(self._out):
            for call, reply in zip(self._out, response.replies, strict=True):
                call.reply = reply
            self._out = []

    def refuse_all(self, refusal: str) -> None:
        for call in (*self._out, *self._queued):
            call.reply = Reply(refusal=refusal)
        self._out, self._queued = [], []
