"""Short hashes that stand for long values in ids and indexes. Stored rows depend on the recipe."""

import hashlib
import json


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
