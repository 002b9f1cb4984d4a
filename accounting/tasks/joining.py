"""Gives each call its task as it is booked.

Each process books for itself, so a conversation's second call may come before its first. It then waits, and moves
with all that has followed it when the first one comes. If the two are booked at the same moment, neither writer sees
the other's call. So each looks again when it has committed, and the later of them finds both.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from tallygate.accounting.call import LOOP, Call
from tallygate.accounting.clues import Clues, Link
from tallygate.accounting.database.interface import Database
from tallygate.accounting.tasks import loops
from tallygate.accounting.tasks.link_store import LinkStore, Node, ToolUse, Wait
from tallygate.accounting.tasks.matching import Fit, Offers


class Move(NamedTuple):
    """News of a request that was booked before."""

    request_id: str
    task: str
    is_loop: bool


def join(database: Database, arrivals: Sequence[tuple[Call, Clues]]) -> list[Move]:
    """Sets the `task` and the loop flag of calls that are about to be booked. Call it in that transaction."""
    return _Batch(LinkStore(database, to_change=True)).join(arrivals) if arrivals else []


def missed(database: Database, arrivals: Sequence[tuple[Call, Clues]]) -> list[Wait]:
    """For calls that are committed: the waits, their own or for them, that can now be met better. It only reads."""
    if not arrivals:
        return []
    replies = {link.reply for _, clues in arrivals for link in clues.follows}
    replies.update(clues.offers.reply for _, clues in arrivals if clues.offers)
    replies.update(clues.alias for _, clues in arrivals if clues.alias is not None)
    store = LinkStore(database)
    waits = store.waiting_for(replies, since_id=min(call.request for call, _ in arrivals))
    rehung = _Batch(store).match_again(waits)
    return [(request_id, link) for request_id, link in waits if request_id in rehung]


def join_missed(database: Database, waits: Sequence[Wait]) -> list[Move]:
    """Call it in a transaction. What another writer has joined meanwhile stays as it is."""
    return _Batch(LinkStore(database, to_change=True)).join_again(waits)


def task_followed(database: Database, request_id: str, clues: Clues) -> tuple[str | None, Fit]:
    """The task that a request would join if it were booked now."""
    offers = Offers(LinkStore(database).offering({link.reply for link in clues.follows}))
    parent, fit = offers.best_for(request_id, clues.setting, clues.follows)
    return _task_of(parent) if parent else None, fit


class _Batch:
    def __init__(self, store: LinkStore) -> None:
        self._store = store
        self._nodes: dict[str, Node] = {}
        """All that has been read or made, so that each request has one object."""
        self._new: set[str] = set()
        self._changed: set[str] = set()
        self._follows: dict[str, Sequence[Link]] = {}
        self._failed: set[str] = set()
        self._looping: set[str] = set()

    def join(self, arrivals: Sequence[tuple[Call, Clues]]) -> list[Move]:
        arrivals = self._add_openings(arrivals)
        self._remember(self._store.of_requests({call.request for call, _ in arrivals if call.attempt > 1}))
        for call, clues in arrivals:
            self._add(call, clues)
        self._wake_waiting()
        rehung = self._match()
        moves = self._hand_down(rehung)
        for call, _ in arrivals:
            call.task = self._nodes[call.request].task or call.task
            if call.request in self._looping:
                call.flag(LOOP)
        self._save()
        return moves

    def match_again(self, waits: Sequence[Wait]) -> set[str]:
        """Returns the requests that would get a new parent, and saves nothing."""
        self._wake(waits)
        return self._match()

    def join_again(self, waits: Sequence[Wait]) -> list[Move]:
        moves = self._hand_down(self.match_again(waits))
        if moves:
            self._save()
        return moves

    def _remember(self, nodes: Iterable[Node]) -> list[Node]:
        return [self._nodes.setdefault(node.request_id, node) for node in nodes]

    def _add_openings(self, arrivals: Sequence[tuple[Call, Clues]]) -> list[tuple[Call, Clues]]:
        """A short cut past `_add`, for the many calls that only offer an answer. Returns the others."""
        others = []
        for call, clues in arrivals:
            offers = clues.offers
            if offers is None or clues.follows or clues.asked or clues.got or call.task or call.attempt > 1:
                others.append((call, clues))
            else:
                ended_at = call.completed_at or call.started_at
                self._nodes[call.id] = Node(call.id, ended_at, offers.reply, offers.context, clues.alias, clues.setting)
        self._new.update(self._nodes)
        self._changed.update(self._nodes)
        return others

    def _add(self, call: Call, clues: Clues) -> None:
        request_id, offers = call.request, clues.offers
        node = self._nodes.get(request_id)
        if node is None:
            node = self._nodes[request_id] = Node(request_id, "", None, 0, None, clues.setting)
            self._new.add(request_id)
            if clues.follows:
                self._follows[request_id] = clues.follows
            if call.task and call.task != request_id:
                node.task, node.is_named = call.task, 1
        self._changed.add(request_id)
        node.ended_at = call.completed_at or call.started_at
        node.alias = clues.alias
        if offers:
            node.reply, node.context = offers.reply, offers.context
        if clues.follows:
            node.quotes_itself = int(any(link.reply == node.reply for link in clues.follows))
            if call.outcome not in ("ok", "pending") and "retried" not in call.flags:
                self._failed.add(request_id)
        if clues.asked or clues.got:
            node.write_tools(ToolUse(clues.asked, clues.got, node.read_tools().rounds, clues.heard))

    def _wake_waiting(self) -> None:
        """Those that were booked before the call that they carry on from."""
        arrived = [self._nodes[request_id] for request_id in self._changed]
        replies = {reply for node in arrived for reply in (node.reply, node.alias) if reply is not None}
        self._wake(self._store.waiting_for(replies, since_id=min(self._changed)))

    def _wake(self, waits: Sequence[Wait]) -> None:
        self._remember(self._store.of_requests({request_id for request_id, _ in waits}))
        for request_id, link in waits:
            if request_id in self._nodes and self._nodes[request_id].fit < Fit.PERFECT:
                self._follows[request_id] = [*self._follows.get(request_id, ()), link]

    def _match(self) -> set[str]:
        """Returns the requests that have a new parent."""
        if not self._follows:
            return set()
        self._remember(self._store.offering({link.reply for links in self._follows.values() for link in links}))
        offers = Offers(self._nodes.values())
        rehung = set()
        for request_id in sorted(self._follows):
            node = self._nodes[request_id]
            parent, fit = offers.best_for(request_id, node.setting, self._follows[request_id])
            if parent and fit > node.fit and parent.request_id != node.parent:
                self._hang(node, parent, fit)
                rehung.add(request_id)
        return rehung

    def _hang(self, node: Node, parent: Node, fit: Fit) -> None:
        if former := self._nodes.get(node.parent or ""):
            former.followers = max(0, former.followers - 1)
            self._changed.add(former.request_id)
        node.parent, node.fit = parent.request_id, int(fit)
        # The app will send a failed request again, and that one is the parent's real successor.
        if node.request_id not in self._failed:
            parent.followers += 1
            parent.is_taken |= fit is Fit.PERFECT
            self._changed.add(parent.request_id)

    def _hand_down(self, rehung: set[str]) -> list[Move]:
        """Gives these requests, and all that follow them, their parent's task and trail of tool calls."""
        level: Collection[str] = rehung - self._new
        affected = set(rehung)
        while level:
            followers = self._remember(self._store.followers_of(level))
            # Another writer may just have booked a copy of one of these calls, under a parent that ours does not have.
            level = {node.request_id for node in followers if node.parent in level} - affected
            affected.update(level)
        moves = []
        # A parent's id is always the lower one.
        for request_id in sorted(affected):
            node = self._nodes[request_id]
            self._inherit(node, self._nodes[node.parent or ""])
            if request_id not in self._new:
                moves.append(Move(request_id, _task_of(node), request_id in self._looping))
        self._changed |= affected
        return moves

    def _inherit(self, node: Node, parent: Node) -> None:
        if not node.is_named:
            node.task = _task_of(parent)
        use = node.read_tools()
        if not use.got:
            return
        before = parent.read_tools()
        if len(use.got) == len(before.asked):
            newest = loops.round_of(before.asked, use.got, use.heard)
            use.rounds = [*before.rounds[1 - loops.ROUNDS_REMEMBERED :], newest]
            node.write_tools(use)
            if loops.is_loop(use.rounds):
                self._looping.add(node.request_id)

    def _save(self) -> None:
        self._store.write([self._nodes[request_id] for request_id in sorted(self._changed)])
        unsure = [
            request_id for request_id in self._new & self._follows.keys() if self._nodes[request_id].fit < Fit.PERFECT
        ]
        self._store.add_waits([(request_id, link) for request_id in unsure for link in self._follows[request_id]])


def _task_of(node: Node) -> str:
    return node.task or node.request_id
