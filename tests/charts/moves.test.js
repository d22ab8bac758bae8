// An object that moves between two releases survives, or the run stops before it is deleted.
const assert = require("node:assert/strict");
const fs = require("node:fs");
const path = require("node:path");
const { ChartSequence } = require("pulumi-muster");
const { parse } = require("yaml");
const { labelHistory, readHistory } = require("../../dist/lifecycle/charts/history");
const { handler } = require("../../dist/resources/release/handler");
const { startControlPlane } = require("../support/controlPlane");
const { newStack } = require("../support/engine");
const { eventually } = require("../support/eventually");
const { drive } = require("./driver");
const fixtures = require("./fixtures");

const { annotated, configMap, core, crd, handedTo, volumeClaim, widget } = fixtures;

describe("an object that moves between releases", () => {
  let plane, namespace, cluster;
  let count = 0;
  before(async () => (plane = await startControlPlane()));
  beforeEach(async () => {
    cluster = fixtures.objectsIn(plane.api, (namespace = `case-${++count}`));
    await cluster.create(core("Namespace", namespace));
  });
  after(() => plane?.stop());

  const holding = (...objects) => ({ values: { objects } });
  const handTo = (name, object) => cluster.patch(object, handedTo(name, namespace, { metadata: {} }));
  /** The UID of each object, unless it is gone or going. */
  const uidsOf = async (...objects) =>
    (await Promise.all(objects.map(cluster.get))).map(
      (live) => !live?.metadata.deletionTimestamp && live?.metadata.uid,
    );
  const claimOf = (name) => volumeClaim(name, { storageClassName: namespace });
  async function bind(claim) {
    const spec = { ...claim.spec, resources: undefined, capacity: { storage: "1Gi" }, hostPath: { path: "/data" } };
    await cluster.create(core("PersistentVolume", `${namespace}-${claim.metadata.name}`, { spec }));
    // Unless a pending claim changes, Kubernetes looks for its volume only every 15 s.
    const touch = () => cluster.patch(claim, annotated({}, { touched: `${Date.now()}` }));
    await eventually("it is bound", async () => (await touch()).status.phase === "Bound");
  }

  for (const version of fixtures.HELM_VERSIONS) {
    describe(`with Helm ${version}`, () => {
      const itOnce = version === fixtures.HELM_VERSIONS[0] ? it : () => {};
      let box, chart, restoreEnvironment;
      before(async () => {
        box = await fixtures.helmSandbox(version);
        chart = box.chart("any");
        restoreEnvironment = fixtures.setEnvironment(box.env);
      });
      after(() => [restoreEnvironment, box.remove].forEach((step) => step()));
      const release = (name, more, sequence) =>
        drive(handler, { kubeconfig: plane.kubeconfig, name, namespace, chart, wait: false, ...more }, sequence);

      itOnce("stops a sequence that reverts the move, until it is handed back", async () => {
        const stack = await newStack({ env: box.env });
        const moved = [claimOf("data"), configMap("settings")];
        const givingTo = (owner) => async () => {
          const entry = (name) => ({
            name,
            chart,
            namespace,
            wait: false,
            ...holding(...(name === owner ? moved : [])),
          });
          new ChartSequence("base", { kubeconfig: plane.kubeconfig, charts: ["b", "a"].map(entry) });
        };
        try {
          await stack.up(givingTo("a"));
          await bind(moved[0]);
          const uids = await uidsOf(...moved);
          for (const object of moved) await handTo("b", object);
          await stack.up(givingTo("b"));
          await assert.rejects(
            stack.up(givingTo("a")),
            /failed: it would delete ConfigMap settings \(which it took over\), PersistentVolumeClaim data \(with its data/,
          );
          for (const object of moved) await handTo("a", object);
          await stack.up(givingTo("a"));
          assert.deepEqual(await uidsOf(...moved), uids);
        } finally {
          stack.remove();
        }
      });

      itOnce("outlasts a refresh whose token has expired, which fails only an up", async () => {
        const stack = await newStack({ env: box.env });
        const kubeconfig = path.join(stack.folder, "kubeconfig");
        const program = async () => {
          new ChartSequence("base", { kubeconfig, charts: [{ name: "a", chart, namespace, wait: false }] });
        };
        try {
          fs.writeFileSync(kubeconfig, plane.kubeconfig);
          await stack.up(program);
          const config = parse(plane.kubeconfig);
          config.users[0].user = { token: "expired" };
          fs.writeFileSync(kubeconfig, JSON.stringify(config));
          assert.match((await stack.refresh({ expectNoChanges: true })).stdout, /was not refreshed: .*Unauthorized/);
          await assert.rejects(stack.up(program), /Unauthorized/);
        } finally {
          stack.remove();
        }
      });

      itOnce("outlasts a change of namespace under --replace, which skips the diff, and its retry", async () => {
        const stack = await newStack({ env: box.env });
        const claim = claimOf("data");
        const into = (namespace) => async () => {
          const charts = [{ name: "a", chart, namespace, wait: false, ...holding(claim) }];
          new ChartSequence("base", { kubeconfig: plane.kubeconfig, charts });
        };
        const [moved, refusal] = [
          into(`${namespace}-new`),
          /cannot move .* PersistentVolumeClaim data \(with its data/,
        ];
        try {
          await stack.up(into(namespace));
          await bind(claim);
          const uids = await uidsOf(claim);
          await assert.rejects(stack.up(moved, { replace: ["**:Release::base/a"] }), refusal);
          await assert.rejects(stack.up(moved), refusal);
          await stack.up(into(namespace));
          assert.deepEqual(await uidsOf(claim), uids);
        } finally {
          stack.remove();
        }
      });

      describe("with data, in a chart that changes its namespace", () => {
        const refusal = /cannot move .* PersistentVolumeClaim data \(with its data/;
        let stack, claim;
        beforeEach(async () => ([stack, claim] = [await newStack({ env: box.env }), claimOf("data")]));
        afterEach(() => stack.remove());
        const entry = (name, namespace) => ({ name, chart, namespace, wait: false, ...holding(claim) });
        const sequence = (name, charts, options) =>
          new ChartSequence(name, { kubeconfig: plane.kubeconfig, charts }, options);
        const program =
          (...args) =>
          async () =>
            void sequence(...args);
        async function install(first) {
          await stack.up(first);
          await bind(claim);
          return uidsOf(claim);
        }

        const renamed = (alias, ...more) =>
          program("platform", [entry("a", `${namespace}-new`), ...more], { aliases: [alias] });
        const replacing = { replace: ["**:Release::platform/a"] };

        itOnce("outlasts a rename of the sequence under --replace, its retry and its revert", async () => {
          const first = program("base", [entry("a", namespace)]);
          const uids = await install(first);
          await assert.rejects(stack.up(renamed({ name: "base" }), replacing), refusal);
          await assert.rejects(stack.up(renamed({ name: "base" })), refusal);
          await stack.up(first);
          assert.deepEqual(await uidsOf(claim), uids);
        });

        itOnce("outlasts such a rename when its run fails before the uninstall", async () => {
          const uids = await install(program("base", [entry("a", namespace)]));
          const urn = "urn:pulumi:test::muster::muster:index:ChartSequence::base";
          const broken = { name: "z", chart, namespace, ...holding(configMap("Not A Name")) };
          await assert.rejects(stack.up(renamed(urn, broken), replacing), /install of \S+\/z/);
          await assert.rejects(stack.up(renamed(urn)), refusal);
          assert.deepEqual(await uidsOf(claim), uids);
        });

        itOnce("goes with a chart that is dropped while others like it are added", async () => {
          await install(program("base", [entry("a", namespace)]));
          await stack.up(async () => {
            sequence("platform", [entry("b", `${namespace}-b`)], { aliases: [{ name: "base" }] });
            sequence("other", [entry("a", `${namespace}-c`)], { aliases: [{ name: "another" }] });
          });
          assert.deepEqual((await uidsOf(claim)).filter(Boolean), []);
        });
      });

      it("is not dropped with its data, until it is handed over, kept or deleted", async () => {
        const [used, unused] = ["used", "unused"].map((name) => crd(`${name}.${namespace}.test`));
        const [claim, space, owner] = [claimOf("data"), core("Namespace", `${namespace}-own`), configMap("owner")];
        const harmless = [unused, volumeClaim("pending", { storageClassName: "none" }), configMap("plain")];
        const subject = release("a");
        await subject.up(holding(used, claim, space, owner, ...harmless));
        await eventually("it is served", () => cluster.isServed(used, "v1"));
        await cluster.create(widget(used.spec.group, "one"));
        const ownerReferences = [{ apiVersion: "v1", kind: "ConfigMap", name: "owner", uid: (await uidsOf(owner))[0] }];
        await cluster.create({ ...claimOf("owned"), metadata: { name: "owned", ownerReferences } });
        await Promise.all([claim, claimOf("owned")].map(bind));
        const uids = await uidsOf(used, claim, space, owner);

        const titles =
          /it would delete Namespace \S+ [^,]+, ConfigMap owner [^,]+, \w+Claim data [^,]+, \w+ widgets.used[^,]+\. If/;
        await subject.preview(holding());
        assert.match(subject.warnings.join(), titles);
        await assert.rejects(subject.up(holding()), titles);
        assert.deepEqual(await uidsOf(used, claim, space, owner), uids);

        await Promise.all([handTo("b", used), handTo("b", claim), cluster.delete(space)]);
        await cluster.patch(owner, annotated({}, { "helm.sh/resource-policy": "keep" }));
        await subject.up(holding());
        await release("b").up(holding(used, claim));
        assert.deepEqual(await uidsOf(used, claim, owner), uids.toSpliced(2, 1));
        assert.deepEqual((await uidsOf(...harmless)).filter(Boolean), []);
      });

      itOnce("is not taken for dropped when it is cluster-wide and stops naming a namespace", async () => {
        const space = core("Namespace", `${namespace}-own`);
        const subject = release("a");
        await subject.up(holding({ ...space, metadata: { ...space.metadata, namespace: "stray" } }));
        await subject.up(holding(space));
      });

      for (const [step, revert] of Object.entries({ uninstall: (b) => b.drop(), upgrade: (b) => b.up(holding()) })) {
        it(`goes back to the release that still lists it, in an ${step} of the one that took it`, async () => {
          const [space, settings] = [core("Namespace", `${namespace}-own`), configMap("settings", { by: "a" })];
          const [a, b] = [release("a", holding(space, settings)), release("b")];
          await a.up();
          const uids = await uidsOf(space, settings);
          for (const object of [space, settings]) await handTo("b", object);
          await b.up(holding(space, configMap("settings", { by: "b" })));
          await revert(b);
          await a.up();
          assert.deepEqual([await uidsOf(space, settings), (await cluster.get(settings)).data], [uids, { by: "a" }]);
          await a.destroy();
          assert.deepEqual((await uidsOf(space, settings)).filter(Boolean), []);
        });
      }

      itOnce("keeps its Namespace and CRD when their chart is taken off the list, but not in a destroy", async () => {
        for (const step of ["drop", "destroy"]) {
          const [space, definition] = [core("Namespace", `${namespace}-${step}`), crd(`${step}.${namespace}.test`)];
          const a = release(`a-${step}`, holding(space, definition));
          await a.up();
          await eventually("it is served", () => cluster.isServed(definition, "v1"));
          await release("b", { namespace: space.metadata.name }).up(holding(widget(definition.spec.group, "one")));
          await a[step]();
          assert.equal((await uidsOf(space, definition)).filter(Boolean).length, step === "drop" ? 2 : 0);
        }
      });

      itOnce("keeps its Namespace in a destroy too, if it belongs to another sequence", async () => {
        const space = core("Namespace", `${namespace}-own`);
        const a = release("a", holding(space));
        await a.up();
        await release("b", { namespace: space.metadata.name }, "urn:another").up();
        await a.destroy();
        assert.ok((await uidsOf(space))[0]);
      });

      itOnce("keeps its Namespace when the chart that is taken off the list was left pending", async () => {
        const space = core("Namespace", `${namespace}-own`);
        const a = release("a", { timeout: "1s", ...holding(space) });
        await a.up();
        await release("b", { namespace: space.metadata.name }).up();
        const history = await readHistory(plane.api, { name: "a", namespace });
        await labelHistory(plane.api, history, { status: "pending-upgrade" });
        await a.drop();
        assert.ok((await uidsOf(space))[0]);
      });

      it("outlasts an uninstall once it is annotated to be kept", async () => {
        const objects = [claimOf("kept"), claimOf("other")];
        const subject = release("a", holding(...objects));
        await subject.up();
        await cluster.patch(objects[0], annotated({}, { "helm.sh/resource-policy": "keep" }));
        await subject.preview({ namespace: "elsewhere" });
        assert.doesNotMatch(subject.output.join(), /- PersistentVolumeClaim kept/);
        await subject.destroy();
        assert.deepEqual((await uidsOf(...objects)).map(Boolean), [true, false]);
      });

      it("outlasts an uninstall if the chart keeps it inside a List", async () => {
        const items = [annotated(claimOf("kept"), { "helm.sh/resource-policy": "keep" }), claimOf("other")];
        const subject = release("a", holding({ apiVersion: "v1", kind: "List", items }));
        await subject.up();
        await subject.drop();
        assert.deepEqual((await uidsOf(...items)).map(Boolean), [true, false]);
      });

      it("outlasts an uninstall if the chart keeps its whole List, and a sibling too", async () => {
        const keep = { "helm.sh/resource-policy": "keep" };
        const items = [annotated(claimOf("kept"), keep), claimOf("other")];
        const subject = release(
          "a",
          holding({ apiVersion: "v1", kind: "List", metadata: { annotations: keep }, items }),
        );
        await subject.up();
        await subject.drop();
        assert.deepEqual((await uidsOf(...items)).map(Boolean), [true, true]);
      });

      it("outlasts an uninstall inside a List wherever Helm would keep it outside one", async () => {
        const policy = (value) => ({ "helm.sh/resource-policy": value });
        const items = [annotated(claimOf("spelt"), policy("Keep")), annotated(claimOf("stripped"), policy("keep"))];
        const subject = release("a", holding({ apiVersion: "v1", kind: "List", items }));
        await subject.up();
        await cluster.patch(items[1], annotated({}, policy(null)));
        await subject.drop();
        assert.deepEqual((await uidsOf(...items)).map(Boolean), [true, true]);
      });

      itOnce("is not dropped if it is cluster-wide and owns a claim, or the claim's Namespace", async () => {
        const definition = crd(`${namespace}.test`);
        await cluster.create({ ...definition, spec: { ...definition.spec, scope: "Cluster" } });
        const owners = ["direct", "tenant"].map((name) => widget(definition.spec.group, name));
        const subject = release("a");
        await subject.up(holding(...owners));
        const claims = [claimOf("one"), claimOf("two")];
        const kind = { apiVersion: owners[0].apiVersion, kind: "Widget", plural: "widgets" };
        const ownedBy = async (name) => {
          const { uid } = (await plane.api.get(kind, { name })).metadata;
          return { metadata: { ownerReferences: [{ apiVersion: kind.apiVersion, kind: "Widget", name, uid }] } };
        };
        for (const claim of claims) await cluster.create(claim).then(() => bind(claim));
        await cluster.patch(claims[0], await ownedBy("direct"));
        await cluster.patch(core("Namespace", namespace), await ownedBy("tenant"));
        await assert.rejects(subject.up(holding()), /delete Widget direct \(with its Pers\w+\), Widget tenant \(with/);
      });

      itOnce("is dropped once the claim that it owns is being deleted", async () => {
        const [owner, claim] = [configMap("owner"), claimOf("owned")];
        const subject = release("a");
        await subject.up(holding(owner));
        const ownerReferences = [{ apiVersion: "v1", kind: "ConfigMap", name: "owner", uid: (await uidsOf(owner))[0] }];
        await cluster.create({ ...claim, metadata: { name: "owned", ownerReferences, finalizers: ["test/in-use"] } });
        await bind(claim);
        await cluster.delete(claim);
        await subject.up(holding());
      });
    });
  }

  for (const version of [...fixtures.HELM_VERSIONS, "4.1.0"]) {
    it(`is not lost by Helm ${version} when it only changes its API version`, async () => {
      const box = await fixtures.helmSandbox(version);
      const restoreEnvironment = fixtures.setEnvironment(box.env);
      try {
        const { group } = (await cluster.create(crd(`${namespace}.test`, "v2"))).spec;
        const inputs = { kubeconfig: plane.kubeconfig, name: "a", namespace, chart: box.chart("any"), wait: false };
        const subject = drive(handler, inputs);
        await subject.up(holding(widget(group, "one")));
        const uids = await uidsOf(widget(group, "one"));
        const failure = await subject.up(holding(widget(group, "one", "v2"))).then(() => "", String);
        assert.deepEqual(await uidsOf(widget(group, "one")), uids);
        assert.match(failure, version === "4.1.0" ? /would delete Widget one.*Install Helm 4\.1\.1/ : /^$/);
      } finally {
        [restoreEnvironment, box.remove].forEach((step) => step());
      }
    });
  }
});
