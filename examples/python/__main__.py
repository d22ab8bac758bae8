import pulumi
import pulumi_muster as muster

config = pulumi.Config()
# Real kubelets need root.
simulated = config.get_bool("simulated", False)

cluster = muster.LocalCluster("dev", simulated=simulated)

workers = muster.NodePool(
    "workers",
    kubeconfig=cluster.kubeconfig,
    size=config.get_int("size", 3),
    version=config.get("version", "1.33.4"),
    machine={"local": {"simulated": {}} if simulated else {}},
    labels={"node-role.kubernetes.io/worker": "", **config.get_object("labels", {})},
    rollout={"max_surge": "1", "max_unavailable": "0"},
)

pulumi.export("kubeconfigPath", cluster.kubeconfig_path)
pulumi.export("nodes", workers.machines.apply(lambda machines: {m.node_name: m.version for m in machines}))
