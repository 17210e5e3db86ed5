"""Gives each xdist worker one shard of every fuzz test."""

from __future__ import annotations

from typing import Any

from xdist.scheduler import LoadScheduling

from ..item_params import shard_in


class ShardScheduling(LoadScheduling):  # type: ignore[misc]
    """Schedules shards by their number, where xdist's runs of consecutive items would put them behind one another.

    Other items are scheduled as usual. A worker that finds none left takes all the shards of one number.
    """

    def _send_tests(self, node: Any, num: int) -> None:
        if node.shutting_down:
            return
        head = self.pending[:num]
        if all(shard_in(self.collection[index]) is None for index in head):
            super()._send_tests(node, num)
            return
        shards = {index: shard_in(self.collection[index]) for index in self.pending}
        first = next(shard for shard in shards.values() if shard is not None)
        last_worker = all(other is node or other.shutting_down for other in self.nodes)
        mine = {index for index, shard in shards.items() if last_worker or shard in (None, first)}
        self.pending.sort(key=lambda index: index not in mine)
        super()._send_tests(node, len(mine))
        node.shutdown()
