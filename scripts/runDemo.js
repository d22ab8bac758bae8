// What scripts/demo runs once the tools are there. Usage: runDemo.js check|real [--rollback]|simulated
const fs = require("node:fs");
const path = require("node:path");
const { setTimeout: delay } = require("node:timers/promises");
const { isDeepStrictEqual } = require("node:util");
const { untilAborted } = require("../dist/support/clock");
const { connect } = require("../dist/kube/api");
const { Informer } = require("../dist/kube/informer");
const { Nodes, Pods } = require("../dist/kube/kinds");
const { loadKubeconfig } = require("../dist/kube/kubeconfig");
const { removeCluster, requireHost } = require("../dist/providers/local/localCluster");
const { allClusters, stateFolder } = require("../dist/providers/local/cluster/record");
const { namesIn } = require("../dist/providers/local/host/files");
const { kubernetesProgram } = require("../dist/providers/local/host/programs");
const { rollOutBadTemplate, SENSITIVE_POD } = require("../tests/support/badTemplate");
const { deployWeb, isReady, sendRequests, untilAvailable } = require("../tests/support/workload");

const [FROM, TO, SIZE, REPLICAS] = ["1.33.4", "1.34.3", 3, 6];
const SIMULATION = { boot: "2s", podStart: "1s", podStop: "500ms" };
/** A component's row in Pulumi's output, when it has something to say. */
const STATUS = /muster:index:\w+ (\w+) (?:\w+ \([\d.]+s\))? (?!\d+ messages?$)(\S.*)/gm;
const ROLLED_BACK = /The check ".*\n\s*The pool was rolled back.*/;
const KILL_AFTER_MS = 6000;

const mode = process.argv[2];
const simulated = mode === "simulated";
const showsRollback = process.argv[3] === "--rollback";
/** Each run keeps its cluster and its stack in a folder of its own here, named after its process. */
const RUNS = path.join(stateFolder(), "demo");
const stopping = new AbortController();
const { signal } = stopping;

const announce = (step) => console.log(`\n== ${step}`);
/** Pulumi repeats a component's last message in its final row. */
const shown = new Map();
const onOutput = (text) => {
  for (const [, name, status] of text.matchAll(STATUS)) {
    if (!signal.aborted && shown.get(name) !== status) console.log(`${name}: ${status}`);
    shown.set(name, status);
  }
};

const programAt =
  (version, { kubelet, rollout } = {}) =>
  async () => {
    const muster = require("pulumi-muster");
    const cluster = new muster.LocalCluster("demo", { simulated });
    const workers = new muster.NodePool("workers", {
      kubeconfig: cluster.kubeconfig,
      size: SIZE,
      version,
      machine: { local: simulated ? { simulated: SIMULATION } : {} },
      kubelet,
      rollout: { maxSurge: 1, maxUnavailable: 0, ...rollout },
    });
    return { kubeconfig: workers.kubeconfig };
  };

async function demo() {
  announce(`Starting a cluster with ${SIZE} machines at ${FROM}`);
  // So that no download counts towards the upgrade's time.
  if (!simulated) for (const version of [FROM, TO]) await kubernetesProgram("kubelet", version, signal);
  const stack = await require("../tests/support/engine").newStack({ name: "demo" });
  const up = (version, inputs) => (signal.throwIfAborted(), stack.up(programAt(version, inputs), { onOutput }));
  const { outputs } = await up(FROM);
  const api = connect(loadKubeconfig({ kubeconfig: outputs.kubeconfig.value }), { signal });
  await expectNodesAt(api, FROM);

  announce(`Deploying ${REPLICAS} web pods, of which a budget lets one be down`);
  await deployWeb(api, { replicas: REPLICAS, podSpec: showsRollback ? SENSITIVE_POD : undefined });

  announce(`Upgrading to ${TO}`);
  const finishWatching = await (simulated ? watchPods(api) : watchRequests(api));
  const startedAt = Date.now();
  await up(TO);
  const seconds = Math.round((Date.now() - startedAt) / 1000);
  await untilAvailable(api);
  const { summary, succeeded } = await finishWatching();
  await expectNodesAt(api, TO);
  const nodes = `${SIZE} ${simulated ? "simulated " : ""}nodes`;
  const acts = [{ succeeded, line: `upgraded ${nodes} from ${FROM} to ${TO} in ${seconds} s: ${summary}` }];
  if (showsRollback) acts.push(await rollBack(api, (inputs) => up(TO, inputs)));

  announce("Destroying the stack");
  await stack.destroy({ onOutput });
  return acts;
}

async function rollBack(api, up) {
  announce("Rolling out a kubelet setting under which the pods are Ready, but answer errors");
  const { failure, seconds, before, after, answering, answered, errors } = await rollOutBadTemplate(api, up);
  const [verdict] = ROLLED_BACK.exec(failure?.message ?? "") ?? [];
  if (!verdict) throw failure ?? new Error("The bad template was rolled out, and no check failed");
  console.log(`error: ${verdict.replace(/\n\s*/, "\n")}`);
  const isSame = isDeepStrictEqual(after, before);
  const nodes = isSame ? `the same ${SIZE} nodes` : `other nodes (${JSON.stringify(after)})`;
  const summary = `${errors} of ${answered} requests failed, and ${answering} of ${REPLICAS} pods answer again`;
  return { succeeded: isSame && answering === REPLICAS, line: `rolled back to ${nodes} in ${seconds} s: ${summary}` };
}

async function expectNodesAt(api, version) {
  const versions = (await api.list(Nodes)).items.map((node) => node.status.nodeInfo.kubeletVersion);
  if (versions.length === SIZE && versions.every((found) => found === `v${version}`)) return;
  throw new Error(`Expected ${SIZE} Nodes at ${version}, and found: ${versions.join(", ")}`);
}

async function watchRequests(api) {
  const client = await sendRequests(api, { perSecond: 100 });
  return async () => {
    const { sent, failed, failures } = await client.stop();
    for (const failure of failures) console.log(`failed: ${failure}`);
    const [requests, lost] = [sent, failed].map((count) => count.toLocaleString("en"));
    return { succeeded: failed === 0, summary: `${requests} requests, ${lost} failed` };
  };
}

async function watchPods(api) {
  const pods = await new Informer(api, Pods, { namespace: "default" }).start();
  const countReady = () => pods.all().filter((pod) => isReady(pod) && !pod.metadata.deletionTimestamp).length;
  let least = countReady();
  const unsubscribe = pods.subscribe(() => (least = Math.min(least, countReady())));
  return () => {
    unsubscribe();
    const summary = `no requests sent, never fewer than ${least} of ${REPLICAS} pods ready`;
    return { succeeded: least >= REPLICAS - 1, summary };
  };
}

/** The Pulumi CLI of a run and its providers, which alone inherit its folder's name. */
function enginesOf(folder) {
  return namesIn("/proc").filter((pid) => {
    try {
      return fs
        .readFileSync(`/proc/${pid}/environ`, "latin1")
        .split("\0")
        .includes(`MUSTER_DEMO=${path.basename(folder)}`);
    } catch {
      return false;
    }
  });
}

/** Needs neither Pulumi nor a working cluster, so it does for a run that was stopped at any point. */
async function removeRun(folder) {
  const killAt = Date.now() + KILL_AFTER_MS;
  for (let pids; (pids = enginesOf(folder)).length > 0; await delay(200)) {
    for (const pid of pids) {
      try {
        process.kill(Number(pid), Date.now() < killAt ? "SIGTERM" : "SIGKILL");
      } catch (error) {
        if (error.code !== "ESRCH") throw error;
      }
    }
  }
  process.env.MUSTER_STATE = folder;
  for (const cluster of allClusters()) await removeCluster(cluster);
  fs.rmSync(folder, { recursive: true, force: true });
}

async function main() {
  if (mode === "check") return requireHost({ simulated: false }, signal);
  for (const name of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(name, () => stopping.abort(new Error("Stopped")));
  // A closed terminal or pipe must not cut the teardown short.
  for (const stream of [process.stdout, process.stderr]) stream.on("error", (error) => stopping.abort(error));
  for (const pid of namesIn(RUNS)) if (!fs.existsSync(`/proc/${pid}`)) await removeRun(path.join(RUNS, pid));

  const folder = path.join(RUNS, String(process.pid));
  fs.mkdirSync(folder, { recursive: true, mode: 0o700 });
  Object.assign(process.env, { MUSTER_DEMO: process.pid, MUSTER_STATE: folder, TMPDIR: folder });
  const acts = await untilAborted(demo(), signal).finally(() => {
    if (signal.aborted) announce("Removing everything");
    stopping.abort(new Error("The demo is over"));
    return removeRun(folder);
  });
  console.log(`\n${acts.map(({ line }) => line).join("\n")}`);
  process.exitCode = acts.every(({ succeeded }) => succeeded) ? 0 : 1;
}

main()
  .catch((error) => {
    console.error(error.message);
    process.exitCode = error.message === "Stopped" ? 130 : 1;
  })
  .finally(() => process.exit());
