"""What each of four ranks does in test_distributed.py. It writes RANK.json into a folder."""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

import tilec
import tilec.distributed

# Few distinct values, so that many scores tie, within shards and across them.
rng = np.random.default_rng(0)
BASE = rng.integers(-2, 3, (90, 4)).astype(np.float32)
QUERIES = rng.integers(-2, 3, (2, 3, 4)).astype(np.float32)
ALLOW = rng.random(90) < 0.3

# The rows of each rank, k, the metric, and whether ALLOW applies.
CASES = [
    ([45, 45], 10, "l2", False),
    ([0, 90], 10, "dot", False),
    ([87, 3], 10, "sql2", True),
    ([23, 22, 23, 22], 10, "sql2", False),
    ([1, 0, 86, 3], 10, "dot", True),
    ([0, 2, 0, 3], 8, "l2", False),
    ([0, 0, 0, 0], 2, "dot", False),
    ([9, 9, 9, 9], 0, "l2", False),
]


def search(sizes, k, metric, filtered, group, convert):
    rank = dist.get_rank(group)
    rows = slice(sum(sizes[:rank]), sum(sizes[: rank + 1]))
    allow = convert(ALLOW[rows]) if filtered else None
    found = tilec.distributed.knn(
        convert(QUERIES), convert(BASE[rows]), k, metric, allow, group=group
    )
    assert all(type(part) is type(convert(BASE)) for part in found)
    return [part.tolist() for part in found]


def search_index(rank):
    index = tilec.IVFIndex(np.array_split(BASE, 4)[rank], 2, "dot", iterations=1)
    return [part.tolist() for part in tilec.distributed.knn(QUERIES, index, 5, probes=2)]


def failure(queries=QUERIES, base=BASE, k=3):
    try:
        tilec.distributed.knn(queries, base, k)
    except tilec.Error as error:
        return str(error)
    return "no error"


def main(folder):
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    pair, _ = dist.new_subgroups(2)
    convert = torch.from_numpy if rank % 2 else np.asarray
    told = {
        "wrong shard": failure(base=BASE[:, :3] if rank == 2 else BASE),
        "other queries": failure(queries=QUERIES + (rank == 1)),
        "other k": failure(k=3 + (rank == 3)),
        "no queries": failure(queries=QUERIES[:0]),
        "found": [search(*case, pair if len(case[0]) == 2 else None, convert) for case in CASES],
        "indexed": search_index(rank),
    }
    dist.barrier()
    if rank == 1:
        time.sleep(0.3)  # the others are then waiting for it
        os._exit(0)  # with any other status, torchrun would end them
    told["death"] = failure()

    # None may leave before all have their error, as its leaving would cause one.
    (folder / f"{rank}.json").write_text(json.dumps(told))
    while len(list(folder.glob("*.json"))) < 3:
        time.sleep(0.05)
    os._exit(0)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
