"""Random sequences of changes and restarts, against a reference model, with two query replicas answering."""

import json
import random
from functools import partial

import numpy as np
import pytest

from lookalike.descriptors.wavelet import WaveletDescriptor
from lookalike.launcher.polling import wait_until
from tests.support import fault_injection
from tests.support.catalog_builder import extract_test_features
from tests.support.collection_client import CollectionClient
from tests.support.images import create_image
from tests.support.milvus_server import MilvusServer

IDS = [f"image/{letter}" for letter in "abcdefghijkl"]
RESTARTS = ["query", "query-2", "gateway", "extract", "ingest", "redis", "mongodb"]


def compute_expected_results(model, example, color):
    """Return the ranking for `example`. `model` maps each id to its (seed, metadata)."""
    ids = [name for name in sorted(model) if name != example and color in {None, model[name][1].get("color")}]
    global_vectors = np.stack(
        [extract_test_features(create_image(model[name][0]))[2]["wavelet"].global_vector for name in [example, *ids]]
    )
    scores = WaveletDescriptor().compute_similarity(global_vectors[0], global_vectors)[1:]
    return [
        (ids[index], pytest.approx(scores[index], abs=1e-4), model[ids[index]][1])
        for index in np.argsort(-scores, stable=True)
    ]


def assert_matches_model(collection_client, model, rng):
    get_collection = partial(fault_injection.retry_until_available, partial(collection_client.get, ""))
    wait_until(lambda: not get_collection().json()["counts"]["queued"], "Images are still queued.")
    assert get_collection().json()["counts"] == {"queued": 0, "ready": len(model), "failed": 0}
    assert collection_client.contains_exactly({name: create_image(seed) for name, (seed, _) in model.items()})
    red_images = {name: metadata for name, (_, metadata) in model.items() if metadata.get("color") == "red"}
    assert {
        name: item["metadata"] for name, item in collection_client.list_images(filter='{"color": "red"}').items()
    } == red_images
    # Several searches, so that both replicas answer some.
    for example in rng.choices(sorted(model), k=4) if model else []:
        color = rng.choice([None, "red"])
        query = {"id": example, "filter": color and {"color": color}}
        results = fault_injection.retry_until_available(partial(collection_client.post, "/search", json=query)).json()[
            "results"
        ]
        assert [(item["id"], item["score"], item["metadata"]) for item in results] == compute_expected_results(
            model, example, color
        )


@pytest.mark.parametrize(
    ("seed", "steps", "restarts"),
    [(0, 150, RESTARTS[:2]), *(pytest.param(seed, 600, RESTARTS * 2, marks=pytest.mark.soak) for seed in (1, 2))],
)
def test_random_operations_and_restarts_match_reference_model(collection_client, seed, steps, restarts):
    faults = [partial(fault_injection.kill_services, collection_client.stack, name) for name in restarts]
    run_random_operations(collection_client, seed, steps, faults)


@pytest.mark.soak
@pytest.mark.parametrize("seed", [3, 4])
def test_random_operations_with_milvus_killed_and_erased_match_reference_model(start_stack, tmp_path, collection, seed):
    with MilvusServer(tmp_path) as server:
        stack = start_stack("--query", 2, LOOKALIKE_MILVUS_URL=server.url, LOOKALIKE_LEASE_S=2, LOOKALIKE_SWEEP_S=0.3)
        client = CollectionClient(stack, collection)

        def search_during_outage(*, erase_data):
            """Check that an outage gives 503, and that an upload which it delays is found afterwards."""
            server.kill()
            client.index_images({"probe": create_image(100), "late": create_image(101)})
            assert client.post("/search", json={"id": "probe"}).status_code == 503
            server.restart(erase_data=erase_data)
            search = partial(client.post, "/search", json={"id": "probe"})
            assert "late" in [item["id"] for item in fault_injection.retry_until_available(search).json()["results"]]
            client.post("/deletions", json={"ids": ["probe", "late"]}).raise_for_status()

        faults = [
            partial(fault, erase_data=erase_data)
            for fault in (server.restart, server.restart, search_during_outage)
            for erase_data in (False, True)
        ]
        faults += [partial(fault_injection.kill_services, stack, name) for name in RESTARTS[:2]]
        run_random_operations(client, seed, 300, faults)


def run_random_operations(collection_client, seed, steps, faults):
    """Make `steps` random requests, call each of `faults` after one of them, and compare with the reference model."""
    rng, model = random.Random(seed), {}
    faults_by_step = dict(zip(rng.sample(range(steps), len(faults)), faults, strict=True))
    for step in range(steps):
        name, color = rng.choice(IDS), {"color": rng.choice(["red", "blue"])}
        match rng.choices(["put", "post", "patch", "delete", "delete some", "check"], [8, 4, 4, 3, 1, 3])[0]:
            case "put":
                model[name] = (rng.randrange(8), model.get(name, (0, {}))[1])
                fault_injection.retry_until_available(
                    partial(collection_client.upload_image, name, create_image(model[name][0]))
                )
            case "post":
                model[name] = (rng.randrange(8), color)
                fault_injection.retry_until_available(
                    partial(
                        collection_client.send_files, {name: create_image(model[name][0])}, metadata=json.dumps(color)
                    )
                )
            case "patch" if name in model:
                model[name] = (model[name][0], model[name][1] | color | {"step": step})
                fault_injection.retry_until_available(
                    partial(collection_client.patch, f"/images/{name}", json={"metadata": color | {"step": step}})
                )
            case "delete":
                model.pop(name, None)
                fault_injection.retry_until_available(partial(collection_client.delete, f"/images/{name}"))
            case "delete some":
                model = {key: value for key, value in model.items() if value[1].get("color") != color["color"]}
                fault_injection.retry_until_available(
                    partial(collection_client.post, "/deletions", json={"filter": color})
                )
            case "check":
                assert_matches_model(collection_client, model, rng)
        if step in faults_by_step:
            faults_by_step[step]()
    assert_matches_model(collection_client, model, rng)
