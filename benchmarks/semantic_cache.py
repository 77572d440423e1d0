"""How often the semantic cache answers a second question with the first one's answer, rightly and wrongly.

python -m benchmarks.semantic_cache MODEL_FOLDER [--pairs tuning | FILE]
"""

import argparse
import asyncio
import statistics
import time
from collections import Counter
from pathlib import Path

import numpy as np

from gateway.cache.embedders import LocalModel
from gateway.cache.guards import may_mean_the_same
from gateway.cache.settings import SemanticSettings

PAIRS = Path(__file__).with_name("semantic_pairs")
SAME = "same"
DEFAULT = SemanticSettings.model_fields["threshold"].default


def read_pairs(path):
    kind = None
    for line in path.read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            kind = line.strip("[]")
        elif line and not line.startswith("#"):
            yield kind, *line.split(" | ")


async def score(folder, pairs):
    """Each pair with its cosine similarity, and the seconds that each embedding took."""
    model, scored, took_s = LocalModel(folder), [], []
    for kind, *texts in pairs:
        vectors = []
        for text in texts:
            began_s = time.perf_counter()
            vectors.append(await model.embed(text))
            took_s.append(time.perf_counter() - began_s)
        similarity = np.dot(*(np.frombuffer(each, np.float32) for each in vectors)) if all(vectors) else -1
        scored.append((kind, *texts, float(similarity)))
    return scored, took_s


def hits(scored, threshold, *, guarded=True):
    return [
        (kind, one, other, similarity)
        for kind, one, other, similarity in scored
        if similarity >= threshold and (not guarded or may_mean_the_same(one, other))
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_folder", type=Path)
    parser.add_argument("--pairs", default="held_out", help="held_out, tuning, or a file like theirs")
    arguments = parser.parse_args()
    path = Path(arguments.pairs) if Path(arguments.pairs).is_file() else PAIRS / f"{arguments.pairs}.txt"
    scored, took_s = asyncio.run(score(arguments.model_folder, read_pairs(path)))
    kinds = Counter(kind for kind, *_ in scored)
    same, different = kinds[SAME], kinds.total() - kinds[SAME]
    print(f"{same} pairs with the same answer, and {different} with different ones")
    print("threshold  guards  right hits  wrong hits")
    for threshold in sorted({0.8, 0.85, 0.9, 0.95, 0.98, DEFAULT}):
        for guarded in (False, True):
            found = Counter(kind == SAME for kind, *_ in hits(scored, threshold, guarded=guarded))
            right = f"{found[True]:4} {found[True] / max(same, 1):6.1%}"
            wrong = f"{found[False]:4} {found[False] / max(different, 1):6.1%}"
            print(f"{threshold:9.2f}  {'on' if guarded else 'off':6} {right} {wrong}")
    print(f"\nWrong hits with the guards at the default, {DEFAULT}:")
    for kind, one, other, similarity in hits(scored, DEFAULT):
        if kind != SAME:
            print(f"{similarity:.3f} {kind}: {one} | {other}")
    print(f"\nMedian time for an embedding: {1000 * statistics.median(took_s):.1f} ms")


if __name__ == "__main__":
    main()
