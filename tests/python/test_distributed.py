"""tilec.distributed.knn on four local ranks, and on pairs of them, which torchrun starts once."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import harness
import tilec

harness.package("torch")
from python import ranks  # noqa: E402

pytestmark = [pytest.mark.xdist_group("torch"), pytest.mark.unsanitized]


@pytest.fixture(scope="module")
def told(tmp_path_factory):
    """What each rank but the one that dies has to say."""
    folder = tmp_path_factory.mktemp("ranks")
    words = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=4"]
    words += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = os.environ | {"TILEC_DEVICE": "ref"}
    with subprocess.Popen([*words, ranks.__file__, folder], env=environment) as torchrun:
        try:
            assert torchrun.wait(200) == 0
        finally:
            torchrun.terminate()  # on which it ends its ranks
    return {rank: json.loads((folder / f"{rank}.json").read_text()) for rank in (0, 2, 3)}


@pytest.mark.parametrize("number", range(len(ranks.CASES)), ids=map(str, ranks.CASES))
def test_every_rank_gets_the_answer_of_one_process(told, number):
    sizes, k, metric, filtered = ranks.CASES[number]
    base, allow = ranks.BASE[: sum(sizes)], (ranks.ALLOW | (not filtered))[: sum(sizes)]
    alone = [
        part.tolist()
        for part in tilec.knn(ranks.QUERIES, base, k, metric=metric, allow=allow, device="ref")
    ]
    assert [said["found"][number] for said in told.values()] == [alone] * 3

    apart = ((ranks.QUERIES[..., None, :] - base) ** 2).sum(-1)
    order = np.argsort(-ranks.QUERIES @ base.T if metric == "dot" else apart, stable=True)
    best = order[allow[order]].reshape(2, 3, allow.sum())[..., :k]
    assert np.array(alone[0])[..., : best.shape[-1]].tolist() == best.tolist()


def test_a_mistake_on_one_rank_is_an_error_on_all(told):
    for rank, said in told.items():
        assert ("the extent D differs" if rank == 2 else "failed on rank 2") in said["wrong shard"]
        assert "ranks 0 and 1 differ" in said["other queries"]
        assert "ranks 0 and 3 differ" in said["other k"]
        assert said["no queries"] == "no error"


def test_a_rank_that_dies_is_an_error_on_all_the_others(told):
    assert all("a rank has died" in said["death"] for said in told.values())


def test_shards_may_be_indexes(told):
    whole = tilec.knn(ranks.QUERIES, ranks.BASE, 5, metric="dot", device="ref")
    assert [said["indexed"] for said in told.values()] == [[part.tolist() for part in whole]] * 3
