"""When to rewrite a window although the request fits."""

from worktop.window.compaction import tuning
from worktop.window.depth import depth, working_size
from worktop.window.essentials import essentials, size_among
from worktop.window.extend import Prior, shows_reasoning
from worktop.window.history import end_of_turns, latest_request
from worktop.window.scene import Piece, Scene, size

BY_TURNS = "it was due by the number of turns"
BY_FILL = "history reached the fill set for a rewrite"
BY_SIZE = "history outgrew its working size, and a rewrite pays"
LONGEST_HORIZON = 100  # calls


def due(scene: Scene, prior: Prior, pieces: list[Piece], cached: bool) -> str | None:
    """Why to rewrite `pieces`. Unless they are `cached`, doing so costs nothing."""
    settings, entries, total = scene.settings, scene.entries, size(pieces)
    if not entries or len(entries) == prior.shared:  # a repeated call gets the same request
        return None
    if _would_void_reasoning(scene, pieces):
        return None
    if settings.rewrite_every and sum(entry.asks for entry in entries[prior.rewritten_at :]) >= settings.rewrite_every:
        return BY_TURNS
    full, working = total > scene.room * settings.rewrite_at, working_size(scene)
    if not full and total <= (working or total):
        return None
    movable = total - size_among(essentials(scene), pieces)
    sizes = depth(scene, scene.room - total + movable)
    after = sizes.fresh + sizes.recent
    if full and movable > after:
        return BY_FILL
    saves = after < movable * (1 - tuning.LEAST_SAVING)
    if working and movable > working and saves and (not cached or _pays(scene, movable, after)):
        return BY_SIZE
    return None


def _would_void_reasoning(scene: Scene, pieces: list[Piece]) -> bool:
    """Whether the model is in a tool loop whose reasoning is bound to the prefix."""
    if not scene.model.binds_reasoning or scene.entries[end_of_turns(scene.entries) - 1].asks:
        return False
    since = latest_request(scene.entries) or 0
    return any(piece.at >= since and shows_reasoning(scene, piece) for piece in pieces)


def _pays(scene: Scene, before: int, after: float) -> bool:
    """Whether reading less on the calls to come outweighs writing the cache again once.

    A conversation is expected to go on for about as long as it has lasted.
    """
    calls, read, write = min(len(scene.entries) / 2, LONGEST_HORIZON), scene.model.cache_read, scene.model.cache_write
    return (before - after) * read * calls > after * (write - read)
