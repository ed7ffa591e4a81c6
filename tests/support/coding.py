"""A made-up code base, and an agent's steps on it."""

import random

from support.replies import ToolCall

NOUNS = ["basket", "coupon", "ledger", "parcel", "tariff", "wallet", "voucher", "pallet", "courier", "refund", "depot"]


def source(name, functions=8):
    dice = random.Random(name)
    return "\n\n".join(
        f"def {name}_{noun}_{at}(order, rate):\n"
        f"    total = order.{noun} * rate + {dice.randrange(10, 99)}\n"
        f"    if total > order.limit:\n"
        f"        return order.limit - {at}\n"
        f"    return total\n"
        for at, noun in enumerate(dice.choices(NOUNS, k=functions))
    )


def call(talk, tool, arguments, result, said=""):
    id = f"k{len(talk.messages):08}"
    return talk.reply(said, [ToolCall(tool, arguments, id)]).results((id, result))


def read(talk, name, functions=8, said=""):
    return call(talk, "read_file", {"path": f"shop/{name}.py"}, source(name, functions), said)


def edit(talk, name, old, new, said=""):
    return call(talk, "edit", {"path": f"shop/{name}.py", "old_string": old, "new_string": new}, "Edited.", said)
