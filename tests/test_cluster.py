import os
import socket

import pytest
from synthetic_case import write_video

import forensictool
from forensictool.retrieval.store.reader import Store

# Ray reads these when it is imported. They keep it on the loopback address and disable its telemetry.
os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
ray = pytest.importorskip("ray")


@pytest.fixture(scope="module", name="cluster")
def start_cluster():
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    node_options = {"num_cpus": 1, "object_store_memory": 100 * 2**20, "node_ip_address": "127.0.0.1"}
    with pytest.MonkeyPatch.context() as patch:
        # The dashboard process queries cloud metadata hosts, even when it serves no dashboard.
        patch.setattr(Node, "start_api_server", lambda *arguments, **options: None)
        nodes = Cluster(initialize_head=True, head_node_args=node_options)
    nodes.add_node(**node_options)
    yield nodes
    nodes.shutdown()


def read_store_contents(directory):
    with Store(directory) as store:
        return {
            sha256: (
                row.locations,
                list(store.read_proxy(sha256).chunks),
                store.shards[row.shard].read_codes().split_by_original()[sha256].bits.tolist(),
            )
            for sha256, row in store.manifest.originals.items()
        }


def test_detect_gives_the_same_score_on_a_cluster(cluster, original_path):
    paths = [original_path, "missing.mp4"]

    result, missing = forensictool.detect(paths, frames=1, ray=cluster.address)

    assert result.score == pytest.approx(forensictool.detect(original_path, frames=1)[0].score, abs=1e-3)
    assert missing.error.code == "not-found"


def test_a_node_killed_mid_run_leaves_the_same_store(cluster, original_frames, tmp_path):
    paths = [
        write_video(tmp_path / f"{first}.mp4", original_frames[first : first + 50, ::2, ::2])
        for first in range(10)
    ]

    def kill_worker_nodes(_result):
        for node in list(cluster.worker_nodes):
            cluster.remove_node(node, allow_graceful=False)

    results = forensictool.index(paths, store="cluster", ray=cluster.address, on_result=kill_worker_nodes)
    forensictool.index(paths, store="local")

    assert [result.action for result in results] == ["added"] * 10
    assert read_store_contents(tmp_path / "cluster") == read_store_contents(tmp_path / "local")


def test_address_without_a_cluster_raises_cluster_error(original_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(forensictool.ClusterError, match="ray status"):
            forensictool.detect(original_path, ray=f"127.0.0.1:{unused.getsockname()[1]}")
