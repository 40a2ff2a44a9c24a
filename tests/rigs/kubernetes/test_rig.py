def test_the_api_server_refuses_what_no_role_grants(kube):
    kube.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "roleless"}})
    token = kube.kubectl("create", "token", "roleless").stdout.strip()
    assert "Forbidden" in kube.kubectl("get", "nodes", token=token, check=False).stderr


def test_a_node_has_only_the_taints_it_was_given(kube):
    kube.add_node("bare", {}, ["sku=gpu:NoSchedule"], {"nvidia.com/gpu": "8"})
    node = kube.get("node", "bare")
    kube.kubectl("delete", "node", "bare")
    assert node["spec"]["taints"] == [{"key": "sku", "value": "gpu", "effect": "NoSchedule"}]
    assert node["status"]["allocatable"]["nvidia.com/gpu"] == "8"
