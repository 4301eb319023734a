# SPDX-License-Identifier: BSD-3-Clause
"""Requests of every kind from one actor to another, and the check that each ran once."""

from actors import FETCH_ADD, KIB, READ, RECEIVE, SEND, SUCCESS, WRITE, Actor, Buffer, request

SMALL, LARGE = 64, 512 * KIB
# The SENDs come last, so that the others need no receive.
REQUESTS = [(WRITE, SMALL), (WRITE, LARGE), (READ, LARGE), (FETCH_ADD, 8), (SEND, SMALL),
            (SEND, LARGE)]
ALL = list(range(len(REQUESTS)))
SENDS = [number for number in ALL if REQUESTS[number][0] == SEND]
ONE_SIDED = [number for number in ALL if number not in SENDS]
SPARE = len(REQUESTS)


class Workload:
    def __init__(self, requester: Actor, target: Actor, memory: str = "mmap") -> None:
        self.requester, self.target = requester, target
        self.local, self.remote = (self._parts(actor, memory) for actor in (requester, target))
        for number, (opcode, _) in enumerate(REQUESTS):
            if opcode == READ:
                target.fill(self.remote[number], number + 1)
            elif opcode != FETCH_ADD:
                requester.fill(self.local[number], number + 1)

    @staticmethod
    def _parts(actor: Actor, memory: str) -> list[Buffer]:
        whole = actor.buffer(LARGE * len(REQUESTS), memory)
        return [whole.part(LARGE * number, length) for number, (_, length) in enumerate(REQUESTS)]

    def post_receives(self) -> None:
        """With one to spare, which a message that came twice would take."""
        for number in SENDS:
            self.target.post(number, RECEIVE, self.remote[number])
        self.target.post(SPARE, RECEIVE, self.remote[SENDS[-1]])

    def post(self, numbers: list[int] = ALL) -> None:
        self.requester.tell(*(("post", *request(number, REQUESTS[number][0], self.local[number],
                                                self.remote[number])) for number in numbers))
        for _ in numbers:
            self.requester.answer()

    def reap_requests(self, numbers: list[int] = ALL, how: str = "wait") -> None:
        for number in numbers:
            assert self.requester.completion(how)[:2] == (number, SUCCESS)

    def reap_receives(self, numbers: list[int] = SENDS, how: str = "wait") -> None:
        for number in numbers:
            assert self.target.completion(how) == (number, SUCCESS, REQUESTS[number][1])

    def check(self) -> None:
        for number, (opcode, _) in enumerate(REQUESTS):
            if opcode == FETCH_ADD:
                assert self.requester.do("load", self.local[number].address) == "0"
                assert self.target.do("load", self.remote[number].address) == "1"
            else:
                assert self.requester.holds(self.local[number], number + 1)
                assert self.target.holds(self.remote[number], number + 1)
        assert self.requester.do("poll", 0) == self.target.do("poll", 0) == ""

    def finish(self) -> None:
        self.reap_receives()
        self.reap_requests()
        self.check()

    def run(self) -> None:
        self.post_receives()
        self.post()
        self.finish()
