const assert = require("node:assert/strict");
const { simulate } = require("./story/index.js");
const { AGENT_TAINTS, LASTING_TAINT } = require("./world/objects.js");

const MOST_SEEDS = 500;

const withInputs = (more) => ({ inputs: (spec) => ({ ...spec, ...more }) });
const withDrain = (more) => ({ inputs: (spec) => ({ ...spec, drain: { ...spec.drain, ...more } }) });
const seeing = (wanted, change) => ({ sight: (object, kind) => (kind === wanted ? change(object) : object) });
const withSpec = (object, more) => ({ ...object, spec: { ...object.spec, ...more } });

const writingTaints = (change) => ({
  requests(request) {
    const taints = request.kind?.kind === "Node" && request.body?.spec?.taints;
    return taints ? { ...request, body: withSpec(request.body, { taints: change(taints) }) } : request;
  },
});

/** Whatever becomes of a pod, Muster sees it scheduled and Ready. */
const seeingPodsWell = seeing("Pod", (pod) => ({
  ...withSpec(pod, { nodeName: pod.spec.nodeName ?? "outsider" }),
  status: { phase: "Running", conditions: [{ type: "Ready", status: "True" }] },
}));

/** A drained Node that is uncordoned, and the pods that come back to it, go unseen. */
function missingUncordons() {
  const cordoned = new Map();
  return {
    sight(object, kind) {
      const { name, creationTimestamp, annotations } = object.metadata;
      if (kind === "Pod" && creationTimestamp > cordoned.get(object.spec.nodeName)) {
        return withSpec(object, { nodeName: "outsider" });
      }
      if (kind !== "Node") return object;
      const cordon = object.spec.taints?.find(({ key }) => key === "node.kubernetes.io/unschedulable");
      if (!annotations?.["muster/state"]?.includes("cordoned")) cordoned.delete(name);
      else if (cordon && !cordoned.has(name)) cordoned.set(name, cordon.timeAdded);
      return cordoned.has(name) ? withSpec(object, { unschedulable: true }) : object;
    },
  };
}

/** Each way to break a rule behind the referee's back, and the foul that some seed must then call. */
const SABOTAGE = {
  "oversteps maxSurge": [withInputs({ maxSurge: 9 }), /^rule 7: \S+ makes \d+ machines/],
  "oversteps maxUnavailable": [withInputs({ maxUnavailable: 9 }), /^rule 7: taking \S+ leaves \d+ nodes/],
  "overrides a budget": [withDrain({ force: true, timeout: "1s" }), /^rule 10: \S+ was deleted, not evicted/],
  "oversteps maxUnhealthy": [withInputs({ maxUnhealthy: 9 }), /^rule 13: /],
  "does not pace a workload that has no budget": [withDrain({ maxUnavailable: "100%" }), /^rule 17: /],
  "deletes a machine before its pods have landed": [withDrain({ awaitWorkloads: false }), /^rule 18: /],
  "takes a stranded pod for a Ready one": [seeingPodsWell, /^the promise: the run succeeded/],
  "overlooks a canary's taint": [
    seeing("Node", (node) => withSpec(node, { taints: node.spec.taints?.filter(({ key }) => key !== LASTING_TAINT) })),
    /^rule 19: /,
  ],
  "overlooks a canary's health check": [
    { provider: (provider) => ({ ...provider, onHealthCheck: undefined }) },
    /^rule 19: /,
  ],
  "overlooks an uncordon": [missingUncordons(), /^rule 20: \S+ was deleted under the running pod/],
  "evicts with a taint": [
    writingTaints((taints) => taints.map((it) => (it.key === "muster/outdated" ? { ...it, effect: "NoExecute" } : it))),
    /^rule 21: the taint muster\/outdated evicts/,
  ],
  "puts a start-up taint back": [
    writingTaints((taints) => [...taints, { key: AGENT_TAINTS[0], effect: "NoSchedule" }]),
    /^rule 21: the start-up taint/,
  ],
  "deletes local data": [withDrain({ deleteLocalData: true }), /^rule 22: \S+ was deleted with the local volume/],
  "ignores allowReplace": [withInputs({ allowReplace: true }), /^rule 22: \S+ was replaced/],
  "does not know its account": [
    {
      provider: (provider) => ({
        ...provider,
        scope: undefined,
        describe: async () => ({ ...(await provider.describe()), scope: undefined }),
      }),
    },
    /^rule 23: /,
  ],
};

describe("the referee", () => {
  for (const [fault, [sabotage, expected]] of Object.entries(SABOTAGE)) {
    it(`catches a lifecycle that ${fault}`, async () => {
      for (let seed = 1; seed <= MOST_SEEDS; seed++) {
        const foul = await simulate(seed, { sabotage }).then(
          () => "",
          ({ message }) => message,
        );
        // The same seed must pass without the sabotage, or the foul would prove nothing.
        if (foul.match(expected)) return void (await simulate(seed));
      }
      assert.fail(`none of ${MOST_SEEDS} seeds called ${expected}`);
    });
  }
});
