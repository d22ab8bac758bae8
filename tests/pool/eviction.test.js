const assert = require("node:assert/strict");
const yaml = require("yaml");
const { requestEviction } = require("../../dist/lifecycle/drain/evictionApi");
const { connect } = require("../../dist/kube/api");
const { Budgets, Namespaces, Pods, refOf } = require("../../dist/kube/kinds");
const { loadKubeconfig } = require("../../dist/kube/kubeconfig");
const { KubeError } = require("../../dist/kube/transport");
const { eventually } = require("../support/eventually");
const { drivePool } = require("./driver");
const { usePoolFixture } = require("./fixture");
const { addBudget, addPod, addWorkload } = require("./pods");

describe("each answer to an eviction", () => {
  const world = usePoolFixture();

  it("is read as the real API server means it", async () => {
    const { api, namespace } = world;
    const [{ name: node }] = await drivePool().up(world.args({ size: 1 }));
    const [pod] = await addWorkload(world, "Deployment", "web");
    const answerFor = async (target, client = api) => Object.values(await requestEviction(client, target)).join(" ");
    const renamed = (changes) => ({ metadata: { ...pod.metadata, ...changes } });

    assert.match(await answerFor(renamed({ name: "absent" })), /^later .*not found/);
    assert.match(await answerFor(renamed({ uid: "an-earlier-pod" })), /^later .*UID/);

    const config = yaml.parse(world.plane.kubeconfig);
    config.users[0].user.as = "nobody";
    const nobody = connect(loadKubeconfig({ kubeconfig: JSON.stringify(config) }), api.options);
    await assert.rejects(answerFor(pod, nobody), /cannot create resource "pods\/eviction"/);

    await addBudget(world, "first", "web", { minAvailable: 1 });
    assert.match(await answerFor(pod), /^budget The disruption budget first needs 1 healthy pods/);
    await addBudget(world, "second", "web", { minAvailable: 0 });
    assert.match(await answerFor(pod), /^budget .*more than one PodDisruptionBudget/);
    assert.equal((await api.get(Pods, refOf(pod))).metadata.deletionTimestamp, undefined);
    await api.delete(Budgets, { namespace, name: "first" });
    assert.equal(await answerFor(pod), "accepted");

    const held = await addPod(world, "held", node, { metadata: { finalizers: ["example.com/hold"] } });
    await api.delete(Namespaces, { name: namespace });
    await eventually("the namespace refuses", async () => /^later .*being terminated/.test(await answerFor(held)));
    await api.patch(Pods, refOf(held), { metadata: { finalizers: null } });
  });

  it("backs off for as long as a throttling server asks", async () => {
    const throttling = {
      evict: () => Promise.reject(new KubeError(429, "Too many requests", { retryAfterSeconds: 3 })),
    };
    assert.deepEqual(await requestEviction(throttling, {}), {
      outcome: "later",
      message: "Too many requests",
      afterMs: 3000,
    });
  });
});
