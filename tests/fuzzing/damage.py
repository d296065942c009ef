"""Seeded random damage to JSON values."""

from random import Random

from hypothesis import strategies as st

randoms = st.integers(0, 2**32).map(Random)

ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    200,
    1.5,
    "",
    "x",
    "\ud83d",
    "stop",
    [],
    [{}],
    [1],
    {},
    {"a": 1},
]


def damage_value(value, random):
    places, stack = [], [value]
    while stack:
        holder = stack.pop()
        for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            stack += [holder[key]] if isinstance(holder[key], dict | list) else []
    if places:
        holder, key = random.choice(places)
        if random.random() < 0.2:
            del holder[key]
        else:
            holder[key] = random.choice([*ODD_VALUES, [holder[key]] * 2])
    return value
