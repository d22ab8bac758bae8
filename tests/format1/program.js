// The program that record.js ran on the first release, and that format1.test.js runs on today's code.
const { setTimeout: delay } = require("node:timers/promises");

/** Each pool starts on the image node-1. The name says where the first release left its rollout to node-2. */
const POOLS = {
  resting: { image: "node-1" },
  held: { image: "node-2", rollout: { holdBack: 2 } },
  failed: { image: "node-2" },
  killed: { image: "node-2", rollout: { maxSurge: 2 } },
};

function programOf({ NodePool }, { kubeconfig, endpoint }, changes = {}) {
  return async () => {
    for (const [name, pool] of Object.entries(POOLS)) {
      const { image, instanceLabels = { team: "shop" }, ...args } = { ...pool, ...changes[name] };
      const place = { project: "muster-test", zones: ["europe-west4-a", "europe-west4-b"] };
      new NodePool(name, {
        kubeconfig,
        size: 3,
        version: "1.34.3",
        machine: { gcp: { ...place, endpoint, image, machineTypes: ["e2-medium"], labels: instanceLabels } },
        labels: { pool: name },
        annotations: { "example.com/note": "kept" },
        taints: [{ key: "dedicated", value: name, effect: "NoSchedule" }],
        ...args,
      });
    }
  };
}

/** What a kubelet would register. */
async function register(api, Nodes, name) {
  // The instance's insert is still under way when it boots.
  await delay(50);
  const status = { nodeInfo: { kubeletVersion: "v1.34.3" }, conditions: [{ type: "Ready", status: "True" }] };
  await api.create(Nodes, { metadata: { name }, status });
}

module.exports = { POOLS, programOf, register };
