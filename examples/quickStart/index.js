// In a clone: `npm install`, then `pulumi up`. Then `pulumi config set version 1.34.3`, and `pulumi up` again.
const pulumi = require("@pulumi/pulumi");
const muster = require("pulumi-muster");

const config = new pulumi.Config();
// Real kubelets need root.
const simulated = config.getBoolean("simulated") ?? process.getuid?.() !== 0;

const cluster = new muster.LocalCluster("dev", { simulated });

const workers = new muster.NodePool("workers", {
  kubeconfig: cluster.kubeconfig,
  size: config.get("size") ?? 3,
  version: config.get("version") ?? "1.33.4",
  machine: { local: simulated ? { simulated: { boot: "2s" } } : {} },
  labels: { "node-role.kubernetes.io/worker": "" },
});

exports.simulated = simulated;
exports.kubeconfigPath = cluster.kubeconfigPath;
exports.machines = workers.machines.apply((machines) => machines.map(({ name, version }) => `${name} ${version}`));
