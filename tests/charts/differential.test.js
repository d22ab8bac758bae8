// Each chart goes through plain Helm and through Muster, side by side. docs/charts.md gives the reason for each
// difference that is allowed here.
const assert = require("node:assert/strict");
const path = require("node:path");
const { limiter } = require("../../dist/support/concurrency");
const { handler } = require("../../dist/resources/release/handler");
const { startControlPlane } = require("../support/controlPlane");
const { drive } = require("./driver");
const {
  configMap,
  core,
  HELM_VERSIONS,
  helmSandbox,
  objectsIn,
  refused,
  runPods,
  setEnvironment,
} = require("./fixtures");
const { SHAPES } = require("./shapes");

const SHAPES_AT_ONCE = 3;
const stray = configMap("stray");

function plainHelm({ plane, box, id }, shape) {
  const common = ["--wait", "--timeout=1m", `--kubeconfig=${plane.kubeconfigPath}`, `--namespace=${id}`];
  const more = box.version.startsWith("4.") && shape.helm4Needs ? [shape.helm4Needs] : [];
  let calls = 0;
  const helm = (verb, ...args) => {
    // Helm remembers for hours the kinds that a cluster has served, which a fresh CI runner does not.
    const cache = shape.defeatsHelm ? { KUBECACHEDIR: path.join(box.folder, `${id}-${calls++}`) } : {};
    return box.helmWith(cache, verb, ...common, ...args);
  };
  return {
    apply: (chart, { objects }) =>
      helm("upgrade", "--install", "app", chart, `--set-json=objects=${JSON.stringify(objects)}`, ...more),
    remove: () => helm("uninstall", "app"),
  };
}

function muster({ plane, id }) {
  const release = drive(handler, { kubeconfig: plane.kubeconfig, name: "app", namespace: id, timeout: "1m" });
  return { apply: (chart, values) => release.up({ chart, values }), remove: () => release.destroy() };
}

/** For each step, whether it succeeded and which objects were there afterwards. */
async function story(plane, box, shape, id, open) {
  const run = { plane, box, id, cluster: objectsIn(plane.api, id) };
  const tool = open(run, shape);
  const chart = box.chart(id, shape.files?.(run));
  const apply = (objects) => tool.apply(chart, { objects: shape.templateOf?.(objects) ?? objects });
  const [first, second] = [1, 2].map((n) => shape.objects(n, run));
  const failing = [...second, stray, ...(shape.failing?.() ?? []), refused];
  const watched = [...first, ...failing, ...(shape.alsoWatched?.(run) ?? [])].filter(
    (each) => !shape.isUnwatched?.(each),
  );
  const firstSeen = new Map();

  async function step(prepare, act) {
    await prepare?.(run);
    const error = await act().then(
      () => undefined,
      ({ message }) => message,
    );
    const objects = {};
    for (const object of watched) {
      const live = await run.cluster.get(object);
      if (!live) continue;
      const title = `${object.kind} ${object.metadata.name.replace(id, "ID")}`;
      if (!firstSeen.has(title)) firstSeen.set(title, live.metadata.uid);
      objects[title] = `${live.data?.n ?? ""}${firstSeen.get(title) === live.metadata.uid ? "" : " (made anew)"}`;
    }
    return { error, result: { succeeded: !error, objects } };
  }

  await run.cluster.create(core("Namespace", id));
  return {
    install: await step(shape.beforeInstall, () => apply(first)),
    upgrade: await step(shape.beforeUpgrade, () => apply(second)),
    failure: await step(shape.beforeFailure, () => apply(failing)),
    removal: await step(undefined, tool.remove),
  };
}

const succeeded = (steps) => Object.values(steps).map(({ result }) => result.succeeded);
const errorsOf = (steps) =>
  Object.values(steps)
    .map(({ error }) => error)
    .join("\n");
const without = ({ objects, ...rest }, ...titles) => ({
  ...rest,
  objects: Object.fromEntries(Object.entries(objects).filter(([title]) => !titles.includes(title))),
});

describe("plain Helm and Muster", () => {
  let plane;
  before(async () => {
    plane = await startControlPlane();
    await runPods(plane.api);
  });
  after(() => plane?.stop());

  for (const version of HELM_VERSIONS) {
    describe(`with Helm ${version}`, () => {
      let box, restoreEnvironment;
      const stories = new Map();
      const limit = limiter(SHAPES_AT_ONCE);
      function storiesOf(name) {
        const tell = (open, side) => story(plane, box, SHAPES[name], `${name}-${version[0]}-${side}`, open);
        const tellBoth = () => Promise.all([plainHelm, muster].map(tell));
        if (!stories.has(name)) stories.set(name, limit(tellBoth));
        return stories.get(name);
      }
      before(async function () {
        box = await helmSandbox(version);
        restoreEnvironment = setEnvironment(box.env);
        // Much of a story is waiting, so those of the chosen tests all start now.
        for (const { title } of this.test.parent.tests) storiesOf(title.split(" ").at(-1)).catch(() => {});
      });
      after(async () => {
        await Promise.allSettled(stories.values());
        restoreEnvironment();
        box.remove();
      });

      for (const [name, shape] of Object.entries(SHAPES)) {
        it(`${shape.defeatsHelm ? "differ as documented" : "agree"} on ${name}`, async () => {
          const [theirs, ours] = await storiesOf(name);
          assert.deepEqual(succeeded(ours), [true, true, false, !shape.removalFails], errorsOf(ours));
          assert.match(ours.failure.error, /"refused" is invalid[^]*It was rolled back/);
          assert.deepEqual(ours.install.result, theirs.install.result, theirs.install.error);
          if (shape.defeatsHelm) {
            assert.deepEqual(succeeded(theirs), [true, false, false, false]);
            assert.match(theirs.upgrade.error, /no matches for kind "Widget"/);
            assert.deepEqual(ours.upgrade.result.objects, {
              ...theirs.upgrade.result.objects,
              "ConfigMap counter": "2",
            });
            assert.deepEqual(ours.removal.result.objects, {});
            return;
          }
          assert.deepEqual(ours.upgrade.result, theirs.upgrade.result, theirs.upgrade.error);
          // The rollback removes what the failed upgrade made, and leaves alone what that had taken over.
          assert.ok("ConfigMap stray" in theirs.failure.result.objects, theirs.failure.error);
          assert.deepEqual(ours.failure.result, without(theirs.failure.result, "ConfigMap stray"));
          const takenOver = (shape.failing?.() ?? []).map(({ kind, metadata }) => `${kind} ${metadata.name}`);
          assert.deepEqual(
            without(ours.removal.result, ...takenOver),
            without(theirs.removal.result, "ConfigMap stray"),
          );
        });
      }
    });
  }
});
