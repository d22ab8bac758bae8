const assert = require("node:assert/strict");
const { followMoves } = require("../../dist/lifecycle/drain/moves");
const { MoveTracker } = require("../../dist/lifecycle/drain/moveTracker");
const { SurgeLedger } = require("../../dist/lifecycle/drain/surgeLedger");

describe("following evicted pods", () => {
  const no = () => false;
  const facts = {
    now: 3000,
    turnOf: () => 0,
    nodeState: () => "reporting",
    expectsSuccessor: no,
    isSettled: no,
    hasRecovered: no,
    wasPlaced: no,
    isPutOff: no,
    isStillAwaited: no,
  };

  it("waits for another successor if the scheduler put one on the Node that is being deleted", () => {
    const pod = { metadata: { name: "db-0", uid: "second" }, spec: { nodeName: "old" } };
    const evictions = [{ pod: "first", name: "db-0", node: "old" }];
    const stored = { controller: { kind: "StatefulSet" }, evictions, after: 0, seen: [], candidates: [] };
    const lost = { ...facts, isLost: () => true, unschedulableBefore: [], scheduledSince: 0 };
    const follow = (wasPlaced) => followMoves(stored, [pod], { ...lost, wasPlaced: () => wasPlaced })[0].state;
    assert.deepEqual([follow(true), follow(false)], ["absent", "stranded"]);
  });

  it("waits for a StatefulSet's pod that is stuck terminating on a Node that this run deletes", () => {
    const metadata = { name: "db-0", uid: "second", deletionTimestamp: new Date(1000).toISOString() };
    const evictions = [{ pod: "first", name: "db-0", node: "old" }];
    const stored = { controller: { kind: "StatefulSet" }, evictions, after: 0, seen: [], candidates: [] };
    const more = { nodeState: () => "unreachable", expectsSuccessor: () => true, unschedulableBefore: [] };
    const follow = (isLost) =>
      followMoves(stored, [{ metadata, spec: { nodeName: "dead" } }], { ...facts, ...more, isLost: () => isLost })[0]
        .state;
    assert.deepEqual([follow(true), follow(false)], ["absent", "over"]);
  });

  it("follows a new pod that has not started, once the one taken for the successor is down with its Node", () => {
    const pod = (uid, nodeName) => ({
      metadata: { uid, creationTimestamp: new Date(1000).toISOString() },
      spec: { nodeName },
    });
    const evictions = [{ pod: "gone" }];
    const stored = { controller: { kind: "Deployment" }, evictions, after: 0, seen: [], candidates: [] };
    const more = { nodeState: (name) => (name === "dead" ? "unreachable" : "reporting"), unschedulableBefore: [] };
    const follow = (...others) =>
      followMoves(stored, [pod("first", "dead"), ...others], { ...facts, ...more, isLost: no })[0].state;
    assert.deepEqual([follow(), follow(pod("other")), follow(pod("other", "n"))], ["over", "unscheduled", "starting"]);
  });

  it("takes a pod with no room for the successor, before one that crashes on a Node that is yet to be drained", () => {
    const metadata = (uid) => ({ uid, creationTimestamp: new Date(1000).toISOString() });
    const pods = [
      { metadata: metadata("crashing"), spec: { nodeName: "n" }, status: { containerStatuses: [{ restartCount: 1 }] } },
      { metadata: metadata("pending") },
    ];
    const stored = {
      controller: { kind: "Deployment" },
      evictions: [{ pod: "gone" }],
      after: 0,
      seen: [],
      candidates: [],
    };
    const more = { isLost: no, unschedulableBefore: [], scheduledSince: 0 };
    const follow = (isLeaving) => followMoves(stored, pods, { ...facts, ...more, isLeaving: () => isLeaving })[0].state;
    assert.deepEqual([follow(true), follow(false)], ["unscheduled", "starting"]);
  });

  it("forgets what an earlier run left once as many pods are Ready as before", () => {
    const podOf = (uid, status) => ({
      metadata: { uid, creationTimestamp: new Date(1000).toISOString() },
      spec: { nodeName: "new" },
      status: { conditions: [{ type: "Ready", status }] },
    });
    const pods = [podOf("known", "True"), podOf("crashing", "False")];
    const follow = (ready, at, pod = "gone") => {
      const stored = { controller: { kind: "Deployment" }, after: 0, seen: ["known"], candidates: [], ready };
      const more = { startedAt: 2000, isAbandoned: no, isLost: no, unschedulableBefore: [], scheduledSince: 0 };
      return followMoves({ ...stored, evictions: [{ pod, at }] }, pods, { ...facts, ...more })[0].state;
    };
    assert.deepEqual([follow(1, 0), follow(2, 0), follow(1, 2500)], ["over", "starting", "starting"]);
    assert.equal(follow(1, 0, "known"), "evicting");
  });

  it("gives a new pod to this run's eviction before an earlier run's that had no successor left", () => {
    let pods = [];
    const workloads = { names: () => [], podsOf: () => pods, pods: { subscribe() {} } };
    const tracker = new MoveTracker(
      { clock: { now: () => 2000 }, workloads, nodeNamed: no, isStillAwaited: no },
      { workloads: {} },
    );
    const follow = (...evictions) => {
      const stored = { controller: { kind: "Deployment" }, evictions, after: 0, seen: [], candidates: [] };
      return Object.fromEntries(tracker.movesOf(stored).map(({ eviction, state }) => [eviction.pod, state]));
    };
    const earlier = { pod: "earlier", at: 0 };
    follow(earlier);
    pods = [{ metadata: { uid: "new", creationTimestamp: new Date(2000).toISOString() }, spec: {} }];
    assert.deepEqual(follow(earlier, { pod: "own", at: 2000 }), { earlier: "absent", own: "unscheduled" });
  });

  it("gives a pod that was displaced and handed back no claim on the successor of one that left before it", () => {
    const podOf = (uid, at, spec) => ({ metadata: { uid, creationTimestamp: new Date(at).toISOString() }, spec });
    let pods = [];
    const workloads = { names: () => [], podsOf: () => pods, podsOn: () => [], pods: { subscribe() {} } };
    const scope = { clock: { now: () => 2000 }, workloads, nodeNamed: () => ({}), kindOfNode: () => "own" };
    const tracker = new MoveTracker({ ...scope, isStillAwaited: no }, { workloads: {} });
    const evictions = ["displaced", "evicted"].map((pod) => ({ pod, at: 2000 }));
    const follow = (...now) => {
      pods = now;
      const stored = { controller: { kind: "Deployment" }, evictions, after: 2000, seen: [], candidates: [] };
      return Object.fromEntries(tracker.movesOf(stored).map(({ eviction, state }) => [eviction.pod, state]));
    };
    follow(podOf("evicted", 0, {}));
    follow(podOf("displaced", 0, {}));
    const states = follow(podOf("placed", 2000, { nodeName: "new" }), podOf("pending", 2000, {}));
    assert.deepEqual(states, { evicted: "starting", displaced: "unscheduled" });
  });

  it("takes no pod of a revision that crashed before for the successor of one that its ReplicaSet has dropped", () => {
    const pod = {
      metadata: { uid: "new", creationTimestamp: new Date(1000).toISOString(), labels: { "pod-template-hash": "b" } },
      spec: { nodeName: "new" },
      status: { containerStatuses: [{ restartCount: 1 }] },
    };
    const follow = (revision, crashing) => {
      const evictions = [{ pod: "gone", revision }];
      const stored = { controller: { kind: "Deployment" }, evictions, crashing, after: 0, seen: [], candidates: [] };
      const more = { isLost: no, unschedulableBefore: [], scheduledSince: 0 };
      return followMoves(stored, [pod], { ...facts, ...more })[0].state;
    };
    assert.deepEqual([follow("a", ["b"]), follow("b", ["b"]), follow("a", [])], ["over", "starting", "starting"]);
  });

  it("follows the Pending pod that a ReplicaSet keeps in place of an evicted one", () => {
    const conditions = [{ type: "PodScheduled", status: "False", reason: "Unschedulable" }];
    const metadata = { name: "kept", uid: "kept", creationTimestamp: new Date(1000).toISOString() };
    const kept = { metadata, spec: {}, status: { phase: "Pending", conditions } };
    const stored = {
      controller: { kind: "Deployment" },
      evictions: [{ pod: "gone" }],
      after: 2000,
      seen: [],
      candidates: [],
    };
    const follow = (unschedulableBefore, scheduledSince) =>
      followMoves(stored, [kept], { ...facts, unschedulableBefore, scheduledSince })[0].state;
    assert.deepEqual(
      [follow([], 0), follow(["kept"], 0), follow(["other"], 1)],
      ["unscheduled", "unscheduled", "over"],
    );
  });

  it("follows the successor that a stand-in left waiting, once that gets room", () => {
    const podOf = (uid, nodeName, condition) => ({
      metadata: { uid, creationTimestamp: new Date(1000).toISOString() },
      spec: { nodeName },
      status: { conditions: [condition] },
    });
    const pods = [
      podOf("earlier", "new", { type: "Ready", status: "True" }),
      podOf("left", "old", { type: "Ready", status: "False" }),
      podOf("pending", undefined, { type: "PodScheduled", status: "False", reason: "Unschedulable" }),
    ];
    const evictions = [{ pod: "first", successor: "earlier" }, { pod: "second" }];
    const stored = { controller: { kind: "Deployment" }, evictions, after: 0, seen: ["left"], candidates: [] };
    const more = { isLost: no, wasPlaced: () => true, unschedulableBefore: ["earlier"], scheduledSince: 1 };
    assert.equal(followMoves(stored, pods, { ...facts, ...more })[1].state, "starting");
  });
});

describe("the standing of a Deployment under pod surge", () => {
  it("rises with the pods that have come back since the surge began", () => {
    const status = { conditions: [{ type: "Ready", status: "True" }] };
    const podNamed = (name) => ({ metadata: { name, uid: name }, spec: { nodeName: "node" }, status });
    const [first, second, third] = ["first", "second", "third"].map(podNamed);
    let pods = [first, second];
    const workloads = { podsOf: () => pods, pods: new Map([["first", first]]), isRunning: () => true };
    const scope = { clock: { now: () => 0 }, workloads, hasNode: () => true };
    const ledger = new SurgeLedger("Deployment web");
    ledger.admit(scope, first, 2);
    pods = [second, third, podNamed("fourth")];
    ledger.admit(scope, second, 2);
    assert.equal(ledger.without(scope, second).readyBefore, 3);
  });

  it("does not rise with a pod that is handed back, if its ReplicaSet deletes a Ready one for it", () => {
    const status = { conditions: [{ type: "Ready", status: "True" }] };
    const podOf = (uid, at) => ({ metadata: { uid, creationTimestamp: new Date(at) }, spec: {}, status });
    const [member, older, extra] = [podOf("member", 1000), podOf("older", 1000), podOf("extra", 2000)];
    let pods = [member, extra];
    const workloads = { podsOf: () => pods, pods: new Map(), isRunning: () => true };
    const scope = { clock: { now: () => 0 }, workloads, hasNode: () => true, templateOf: () => "" };
    const ledger = new SurgeLedger("Deployment web");
    ledger.admit(scope, member, 1);
    const readyBeforeWith = (...now) => ((pods = now), ledger.without(scope, member).readyBefore);
    assert.deepEqual([readyBeforeWith(older, extra), readyBeforeWith(older)], [3, 2]);
  });

  it("begins for no pod while one that was handed back awaits its ReplicaSet", () => {
    const handedBack = (controller) => {
      const ownerReferences = [{ kind: "ReplicaSet", controller }];
      const labels = { "pod-template-hash": "a" };
      return { metadata: { name: "back", uid: "back", resourceVersion: "2", labels, ownerReferences } };
    };
    const admitsBeside = (pod) => {
      const workloads = { podsOf: () => [], pods: new Map([["back", pod]]) };
      const ledger = new SurgeLedger("Deployment web");
      ledger.dismiss(pod, "1");
      return ledger.admit({ workloads }, { metadata: { uid: "next" } }, 2);
    };
    assert.deepEqual([admitsBeside(handedBack(undefined)), admitsBeside(handedBack(true))], [false, true]);
  });

  it("leaves out a Ready pod whose Node someone has deleted", () => {
    const status = { conditions: [{ type: "Ready", status: "True" }] };
    const pods = ["there", "deleted"].map((nodeName) => ({ metadata: { uid: nodeName }, spec: { nodeName }, status }));
    const workloads = { podsOf: () => pods, pods: new Map() };
    const scope = { clock: { now: () => 0 }, workloads, hasNode: (name) => name === "there" };
    const displaced = { metadata: { uid: "displaced" } };
    const ledger = new SurgeLedger("Deployment default/web");
    ledger.admit(scope, displaced, 1);
    assert.equal(ledger.without(scope, displaced).ready, 1);
  });
});
