"""The Kubernetes manifests, tested without a cluster."""

import re
import shutil
import subprocess
from urllib.parse import urlsplit

import kubernetes_validate
import pytest
import yaml
from cloudcoil.models.keda import v1alpha1 as keda

from lookalike.settings import Settings

KUBERNETES_VERSION = "1.37"


@pytest.fixture(scope="module", params=["local", "milvus"])
def backend_name(request):
    return request.param


@pytest.fixture(scope="module")
def manifests(program, pytestconfig, tmp_path_factory, backend_name):
    directory = shutil.copytree(pytestconfig.rootpath / "deploy", tmp_path_factory.mktemp("manifests") / "deploy")
    if backend_name == "milvus":
        path = directory / "kustomization.yaml"
        path.write_text(path.read_text().replace("# components:", "components:"))
    return list(yaml.safe_load_all(subprocess.check_output([program("kustomize", "kustomize"), "build", directory])))


def get_manifests_by_name(manifests, kind):
    return {manifest["metadata"]["name"]: manifest for manifest in manifests if manifest["kind"] == kind}


def test_manifests_validate_against_schemas(manifests):
    for manifest in manifests:
        if manifest["apiVersion"] == "keda.sh/v1alpha1":
            getattr(keda, manifest["kind"]).model_validate(manifest, extra="forbid")
        else:
            kubernetes_validate.validate(manifest, KUBERNETES_VERSION, strict=True)


def test_pods_run_and_probe_matching_service_as_non_root(manifests, compose):
    deployments, compose_services = get_manifests_by_name(manifests, "Deployment"), compose()["services"]
    assert set(deployments) == {"gateway", "ingest", "extract", "query", "feedback", "watch", "proxy"}
    for name, deployment in deployments.items():
        pod = deployment["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        assert pod["securityContext"]["runAsNonRoot"]
        if name != "proxy":
            assert container["args"] == compose_services[name]["command"]
        if name not in {"proxy", "gateway"}:
            assert container["startupProbe"]["exec"]["command"] == ["python", "-m", "lookalike.launcher.health", name]


def test_only_query_pods_of_milvus_variant_get_its_url(manifests, backend_name):
    names = [manifest["metadata"]["name"] for manifest in manifests if "LOOKALIKE_MILVUS_URL" in str(manifest)]
    assert names == (["query"] if backend_name == "milvus" else [])


def test_manifest_variables_are_settings_fields(manifests):
    variables = set(re.findall(r"LOOKALIKE_(\w+)", str(manifests)))
    assert variables
    assert {variable.lower() for variable in variables} <= set(Settings.model_fields)


def test_keda_triggers_reference_stages_in_status_response(manifests, stack):
    scaled_objects = get_manifests_by_name(manifests, "ScaledObject")
    assert {scaled_object["spec"]["scaleTargetRef"]["name"] for scaled_object in scaled_objects.values()} == {
        "ingest",
        "extract",
        "watch",
    }
    read_key = stack.http.post("/v1/keys", json={"role": "read"}).json()["secret"]
    for name, scaled_object in scaled_objects.items():
        assert "replicas" not in get_manifests_by_name(manifests, "Deployment")[name]["spec"]
        for trigger in scaled_object["spec"]["triggers"]:
            url = urlsplit(trigger["metadata"]["url"])
            status = stack.http.get(f"{url.path}?{url.query}", headers={"Authorization": f"Bearer {read_key}"}).json()
            list_name, key, stage, field = re.findall(r"\w+", trigger["metadata"]["valueLocation"])
            assert [type(row[field]) for row in status[list_name] if row[key] == stage] == [int]
