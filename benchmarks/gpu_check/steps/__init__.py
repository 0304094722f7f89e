"""Each module here is a step, and needs no other mention.

It has `run(rig)`, and `SECONDS`, the time that it is expected to take on a card. The shortest
steps run first, and the time limit is shared out by those figures.
"""

import pkgutil


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]
