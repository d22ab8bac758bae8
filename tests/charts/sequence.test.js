// Whole sequences, through the real Pulumi engine.
const assert = require("node:assert/strict");
const { execFile } = require("node:child_process");
const { once } = require("node:events");
const net = require("node:net");
const { setTimeout: delay } = require("node:timers/promises");
const { promisify } = require("node:util");
const pulumi = require("@pulumi/pulumi");
const { ChartSequence, LocalCluster } = require("pulumi-muster");
const { parse } = require("yaml");
const { readHistory } = require("../../dist/lifecycle/charts/history");
const { Informer } = require("../../dist/kube/informer");
const { ConfigMaps, refOf, Secrets } = require("../../dist/kube/kinds");
const { ignoring } = require("../../dist/kube/transport");
const { handler } = require("../../dist/resources/release/handler");
const { startControlPlane } = require("../support/controlPlane");
const { newStack } = require("../support/engine");
const { eventually } = require("../support/eventually");
const { drive } = require("./driver");
const {
  annotated,
  configMap,
  core,
  HELM_VERSIONS,
  helmSandbox,
  job,
  objectsIn,
  runPods,
  setEnvironment,
  volumeClaim,
} = require("./fixtures");

describe("a ChartSequence", () => {
  let plane, pods, configMaps;
  /** Each change of a release's status, in the API server's order. */
  const events = [];
  const indexOf = (event) => {
    assert.ok(events.includes(event), `no "${event}" among ${events.join(", ")}`);
    return events.indexOf(event);
  };
  const assertOrder = (...wanted) =>
    assert.deepEqual(
      wanted.toSorted((a, b) => indexOf(a) - indexOf(b)),
      wanted,
    );

  before(async () => {
    plane = await startControlPlane();
    pods = await runPods(plane.api);
    configMaps = await new Informer(plane.api, ConfigMaps).start();
    (await new Informer(plane.api, Secrets, { labelSelector: "owner=helm" }).start()).subscribe((current, previous) => {
      const { name, version, status } = (current ?? previous).metadata.labels;
      events.push(`${name} ${version} ${current ? status : "gone"}`);
    });
  });
  beforeEach(() => (events.length = 0));
  after(() => plane?.stop());

  for (const version of HELM_VERSIONS) {
    describe(`with Helm ${version}`, () => {
      const namespace = `helm-${version[0]}`;
      const itOnce = version === HELM_VERSIONS[0] ? it : () => {};
      let box, chart, stack;
      before(async () => {
        box = await helmSandbox(version);
        chart = box.chart("any");
        stack = await newStack({ env: box.env });
      });
      after(() => [stack, box].forEach((each) => each?.remove()));

      const entry = (name, objects, more) => ({ name, chart, namespace, values: { objects, unset: null }, ...more });
      const operator = (n) =>
        entry("operator", [
          configMap("operator", { n: `${n}` }),
          job(`migrate-${version[0]}-${n}`, n === 1 ? "done" : "slow"),
        ]);
      const app = (n, more) =>
        entry(
          "app",
          [configMap("app", { n: `${n}`, password: "plain-password" }, { finalizers: ["test.muster/operator"] })],
          more,
        );
      const program =
        (charts, token = "abcdef.0123456789abcdef") =>
        async () => {
          const sequence = new ChartSequence("base", {
            kubeconfig: plane.kubeconfig,
            bootstrap: { tokens: [{ token }] },
            charts,
          });
          return { releases: sequence.releases, kubeconfig: sequence.kubeconfig };
        };
      const revisionsOf = ({ outputs }) => outputs.releases.value.map(({ name, revision }) => `${name} ${revision}`);

      itOnce("previews the objects of each release before the cluster exists, and hides their values", async () => {
        const result = await stack.preview(
          async () => {
            const cluster = new LocalCluster("later", { simulated: true });
            const unknown = entry("late", [configMap("late", { server: cluster.server })]);
            new ChartSequence("base", {
              kubeconfig: cluster.kubeconfig,
              bootstrap: {},
              charts: pulumi.output([app(1), unknown]),
            });
          },
          { diff: true },
        );
        const output = result.stdout + result.stderr;
        assert.match(output, /\+ ClusterRoleBinding muster:bootstrap-secrets:approve-renewals/);
        assert.match(output, /\+ ConfigMap app/);
        assert.match(output, /late: its objects depend on inputs that are not known yet/);
        assert.doesNotMatch(output, /plain-password/);
      });

      it("installs in order, the bootstrap secrets first", async () => {
        const result = await stack.up(program([app(1), operator(1)]));
        assertOrder(
          "bootstrap-secrets 1 deployed",
          "app 1 pending-install",
          "app 1 deployed",
          "operator 1 pending-install",
        );
        assert.deepEqual(revisionsOf(result), ["bootstrap-secrets 1", "app 1", "operator 1"]);
        const [{ record }] = await readHistory(plane.api, { name: "app", namespace });
        assert.equal(record.config.unset, null, "null is how a chart's default is removed");
        assert.deepEqual([result.outputs.kubeconfig.secret, result.outputs.releases.secret], [true, false]);
        assert.doesNotMatch(stack.stateText() + result.stdout, /plain-password|0123456789abcdef|client-key-data/);
      });

      itOnce("reinstalls nothing when the list is reordered, or arrives as a secret Output", async () => {
        const result = await stack.up(program(pulumi.secret([operator(1), app(1)])));
        assert.deepEqual(revisionsOf(result), ["bootstrap-secrets 1", "operator 1", "app 1"]);
        assert.deepEqual(events, []);
        assert.doesNotMatch(stack.stateText(), /plain-password/);
      });

      it("upgrades two charts in order although the first has a slow Job, while an independent one goes ahead", async () => {
        const charts = [
          operator(2),
          entry("aside", [configMap("aside")], { needs: [] }),
          app(2, { needs: ["operator"] }),
        ];
        const running = stack.up(program(charts, "abcdef.fedcba9876543210"));
        await Promise.race([running, pods.started(`migrate-${version[0]}-2`)]);
        await configMaps.until(() => configMaps.get(`${namespace}/aside`), AbortSignal.timeout(60_000));
        await delay(1500);
        assert.equal(configMaps.get(`${namespace}/app`).data.n, "1");
        await pods.finish(`migrate-${version[0]}-2`);
        await running;
        assertOrder(
          "bootstrap-secrets 2 deployed",
          "operator 2 pending-upgrade",
          "operator 2 deployed",
          "app 2 pending-upgrade",
          "app 2 deployed",
        );
      });

      itOnce("stops at a failure, and leaves the charts after it as they were", async () => {
        const failing = entry("operator", [configMap("operator"), job("never", "missing", "pre-upgrade")], {
          timeout: "2s",
        });
        const charts = [failing, entry("aside", [configMap("aside")], { needs: [] }), app(3, { needs: ["operator"] })];
        await assert.rejects(
          stack.up(program(charts, "abcdef.fedcba9876543210")),
          /Job helm-3\/never: has not finished; pod .*ErrImagePull/,
        );
        assert.equal((await readHistory(plane.api, { name: "app", namespace }))[0].number, 2);
      });

      it("uninstalls in reverse, so that a finalizer still finds the earlier chart that releases it", async () => {
        // The operator: it works slowly, and only while its chart is installed.
        const operate = async () => {
          const held = await configMaps.until(
            () => [configMaps.get(`${namespace}/app`)].find((map) => map.metadata.deletionTimestamp),
            AbortSignal.timeout(60_000),
          );
          await delay(1500);
          const wasInstalled = Boolean(configMaps.get(`${namespace}/operator`));
          await plane.api.patch(ConfigMaps, refOf(held), { metadata: { finalizers: null } });
          return wasInstalled;
        };
        const [wasInstalled] = await Promise.all([operate(), stack.destroy()]);
        assert.ok(wasInstalled);
        assertOrder("app 2 gone", "operator 2 gone", "bootstrap-secrets 2 uninstalling");
        assert.deepEqual((await plane.api.list(Secrets, { labelSelector: "owner=helm" })).items, []);
      });

      itOnce(
        "previews a chart's removal, and removes it with the program's credentials, not the stored ones",
        async () => {
          const cluster = objectsIn(plane.api, namespace);
          await cluster.create(core("Namespace", namespace)).catch(ignoring(409));
          const bindingOf = (name) => ({
            apiVersion: "rbac.authorization.k8s.io/v1",
            kind: "ClusterRoleBinding",
            metadata: { name },
            roleRef: { kind: "ClusterRole", name: "cluster-admin" },
            subjects: [{ kind: "ServiceAccount", name, namespace }],
          });
          /** Each run has an account of its own, and the one before loses its rights. */
          const upAs = async (name, before, charts) => {
            await Promise.all([cluster.create(core("ServiceAccount", name)), cluster.create(bindingOf(name))]);
            if (before) await cluster.delete(bindingOf(before));
            const type = "kubernetes.io/service-account-token";
            const login = annotated(core("Secret", name, { type }), { "kubernetes.io/service-account.name": name });
            await cluster.create(login);
            const token = await eventually("it has a token", async () => (await cluster.get(login)).data?.token);
            const config = parse(plane.kubeconfig);
            config.users[0].user = { token: atob(token) };
            const program = async () => void new ChartSequence("base", { kubeconfig: JSON.stringify(config), charts });
            return (await stack.up(program)).stdout;
          };
          const [kept, dropped] = [
            entry("kept", [configMap("kept")]),
            entry("dropped", [volumeClaim("data")], { wait: false }),
          ];
          await upAs("first", undefined, [dropped, kept]);
          const output = await upAs("second", "first", [kept]);
          assert.match(
            output,
            /dropped: uninstall, since it is no longer in the sequence.*\s+- PersistentVolumeClaim data/,
          );
          assert.match(output, /warning: helm-3\/dropped: this deletes/);
          assert.match(await upAs("third", "second", []), /kept: uninstall/);
          await stack.refresh({ expectNoChanges: true });
          assert.deepEqual((await plane.api.list(Secrets, { labelSelector: "owner=helm" })).items, []);
        },
      );
    });
  }

  describe("whose cluster is gone", () => {
    it("lets a release go on request and only after a network failure", async () => {
      const { port } = new URL(plane.server);
      const relay = net.createServer((near) => {
        const far = net.connect(port, "127.0.0.1");
        for (const socket of [near, far]) socket.on("error", () => {});
        near.pipe(far).pipe(near);
      });
      await once(relay.listen(0, "127.0.0.1"), "listening");
      const box = await helmSandbox(HELM_VERSIONS[0]);
      const restore = setEnvironment(box.env);
      const release = { name: "stranded", namespace: "default" };
      const relayed = plane.kubeconfig.replace(`:${port}`, `:${relay.address().port}`);
      const subject = drive(handler, { ...release, kubeconfig: relayed, chart: box.chart("any") });
      await subject.up().finally(() => [restore, box.remove].forEach((step) => step()));
      // The port stays ours, and hangs up on everyone.
      relay.removeAllListeners("connection").on("connection", (near) => near.destroy());
      const { id, inputs, outputs } = subject.stored;
      // In a process of its own, as a destroy is, so that it knows no other way to the cluster.
      const destroy = (setting, kubeconfig = inputs.kubeconfig) => {
        const script = `const release = require(process.argv[1]).drive(require(process.argv[2]).handler);
        release.stored = JSON.parse(process.env.STORED);
        release.destroy().then(() => console.log(release.warnings.join()), (error) => console.log(error.message))`;
        const modules = ["./driver", "../../dist/resources/release/handler"].map((name) => require.resolve(name));
        const STORED = JSON.stringify({ id, outputs, inputs: { ...inputs, kubeconfig } });
        const env = { ...process.env, STORED, MUSTER_DELETE_UNREACHABLE: setting };
        return promisify(execFile)(process.execPath, ["-e", script, ...modules], { env }).then(({ stdout }) => stdout);
      };
      const config = parse(plane.kubeconfig);
      config.users[0].user = { token: "expired" };
      const [other, listed, loggedOut] = await Promise.all([
        destroy("0123"),
        destroy(`0123, ${id}`),
        destroy("true", JSON.stringify(config)),
      ]).finally(() => relay.close());
      assert.match(other, new RegExp(`cannot be uninstalled: .*MUSTER_DELETE_UNREACHABLE=${id} `));
      assert.match(listed, /removed from the stack without an uninstall/);
      assert.match(loggedOut, /cannot be uninstalled: .*may have expired/);
      assert.equal((await readHistory(plane.api, release))[0].status, "deployed");
    });
  });
});
