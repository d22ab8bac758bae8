// Stacks of one name in two backends have the same URNs, and an exported state has the same ids too.
const assert = require("node:assert/strict");
const { ChartSequence } = require("pulumi-muster");
const { labelHistory, readHistory } = require("../../dist/lifecycle/charts/history");
const { handler } = require("../../dist/resources/release/handler");
const { startControlPlane } = require("../support/controlPlane");
const { newStack } = require("../support/engine");
const { drive } = require("./driver");
const { configMap, HELM_VERSIONS, helmSandbox, refused, setEnvironment } = require("./fixtures");

const NAMESAKE = /belongs to a stack of the same name in another Pulumi backend/;
const LEFT_BEHIND = /This stack has moved to another Pulumi backend/;

describe("a release and a stack of the same name in another backend", () => {
  let plane, box, chart, restoreEnvironment, namespace;
  let count = 0;
  before(async () => {
    [plane, box] = await Promise.all([startControlPlane(), helmSandbox(HELM_VERSIONS[0])]);
    chart = box.chart("any");
    restoreEnvironment = setEnvironment(box.env);
  });
  beforeEach(() => (namespace = `case-${++count}`));
  after(async () => {
    restoreEnvironment?.();
    box?.remove();
    await plane?.stop();
  });

  const holding = (...objects) => ({ values: { objects } });
  const inputs = () => ({ name: "app", namespace, chart, ...holding(configMap("app")) });
  const releaseIn = (backend, stored) =>
    Object.assign(drive(handler, { kubeconfig: plane.kubeconfig, ...inputs() }), { backend, stored });
  const history = () => readHistory(plane.api, { name: "app", namespace });
  const statuses = async () => (await history()).map(({ status }) => status);
  const unlabel = async () => labelHistory(plane.api, await history(), { "muster/backend": null });

  it("stays with its own stack, through the real engine", async () => {
    const [own, namesake] = await Promise.all([newStack({ env: box.env }), newStack({ env: box.env })]);
    const program = async () => void new ChartSequence("base", { kubeconfig: plane.kubeconfig, charts: [inputs()] });
    try {
      await own.up(program);
      await assert.rejects(namesake.up(program), NAMESAKE);
      await namesake.destroy();
      assert.deepEqual(await statuses(), ["deployed"]);
      await own.refresh({ expectNoChanges: true });
      await own.up(program, { expectNoChanges: true });
      await own.destroy();
      assert.deepEqual(await statuses(), []);
    } finally {
      for (const stack of [own, namesake]) stack.remove();
    }
  });

  it("is not adopted by the other, until its label is removed as the error says", async () => {
    const [own, namesake] = [releaseIn("home"), releaseIn("away")];
    await own.up();
    await assert.rejects(namesake.up({ adopt: true }), /owner=helm,name=app muster\/backend-$/);
    await unlabel();
    await namesake.up();
    await assert.rejects(own.up(), NAMESAKE);
    await own.destroy();
    assert.deepEqual(await statuses(), ["deployed"]);
  });

  it("is not uninstalled to make way for the other's release in another namespace", async () => {
    const role = { apiVersion: "rbac.authorization.k8s.io/v1", kind: "ClusterRole", metadata: { name: namespace } };
    await releaseIn("home").up(holding(role));
    await assert.rejects(releaseIn("away").up({ namespace: "elsewhere", ...holding(role) }), NAMESAKE);
    assert.deepEqual(await statuses(), ["deployed"]);
  });

  it("follows a stack that moves there and back, and refuses the copy that is left behind", async () => {
    const old = releaseIn("home");
    await old.up();
    const moved = releaseIn("away", old.stored);
    await assert.rejects(moved.up(holding(refused)), /rolled back/);
    await old.preview();
    assert.deepEqual([await moved.up(), await moved.up()], ["update", "same"]);
    old.stored.outputs = await old.refresh();
    await assert.rejects(old.up(), LEFT_BEHIND);
    await assert.rejects(old.destroy(), LEFT_BEHIND);

    const back = releaseIn("home", moved.stored);
    await back.up();
    await assert.rejects(moved.destroy(), LEFT_BEHIND);
    await releaseIn("third", back.stored).destroy();
    assert.deepEqual(await statuses(), []);
  });

  it("gets its label without a new revision, if the first release wrote it and the stack has moved since", async () => {
    const old = releaseIn("home");
    await old.up();
    await unlabel();
    delete old.stored.outputs.backend;
    const moved = releaseIn("away", old.stored);
    assert.deepEqual([await moved.up(), await moved.up()], ["update", "same"]);
    await assert.rejects(releaseIn("home").up(), NAMESAKE);
    await assert.rejects(old.destroy(), LEFT_BEHIND);
    assert.deepEqual(await statuses(), ["deployed"]);
  });
});
