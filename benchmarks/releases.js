// Times the preview of a sequence of unchanged releases against an empty stack's and one `helm template` a release.
const os = require("node:os");
const path = require("node:path");
const { parseArgs } = require("node:util");
const { HELM_VERSIONS, helmSandbox } = require("../tests/charts/fixtures");
const { startControlPlane } = require("../tests/support/controlPlane");
const { engineEnvironment, newStack } = require("../tests/support/engine");
const { Processes } = require("./processes");

const RELEASES = 50;

async function secondsOf(work) {
  const startedAt = performance.now();
  await work();
  return (performance.now() - startedAt) / 1000;
}

function median(times) {
  const [sorted, middle] = [times.toSorted((a, b) => a - b), (times.length - 1) / 2];
  return (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2;
}

/** Each run is a new process, so it pays for Node's start and every import. */
async function openStack(box, sequence) {
  const stack = await newStack();
  process.on("exit", stack.remove);
  const settings = { workDir: stack.stack.workspace.workDir, name: stack.stack.name, sequence };
  const environment = { ...engineEnvironment(stack.folder), ...box.env };
  const processes = new Processes();
  const run = (verb) => processes.runProgram("previewCharts", { ...settings, verb }, environment);
  await run("up");
  return () => run("preview");
}

async function main() {
  const { values } = parseArgs({ options: { runs: { type: "string", default: "5" } } });
  if (!/^[1-9]\d*$/.test(values.runs)) throw new Error("--runs takes a whole number from 1 up");
  const [plane, box] = await Promise.all([startControlPlane(), helmSandbox(HELM_VERSIONS[0])]);
  process.on("exit", box.remove);
  const chart = path.join(box.folder, "web");
  await box.helm("create", chart);
  const names = Array.from({ length: RELEASES }, (_, index) => `web-${index}`);
  const charts = names.map((name) => ({ name, chart, values: { replicaCount: 0 } }));
  const contenders = {
    [`${RELEASES} unchanged releases`]: await openStack(box, { kubeconfig: plane.kubeconfigPath, charts }),
    "an empty stack": await openStack(box),
    async [`${RELEASES} × helm template`]() {
      for (const name of names) await box.helm("template", name, chart, "--set=replicaCount=0");
    },
  };

  const times = Object.values(contenders).map(() => []);
  for (let run = 0; run < Number(values.runs); run++) {
    for (const [index, work] of Object.values(contenders).entries()) times[index].push(await secondsOf(work));
  }
  console.log(`${os.availableParallelism()} cores of ${os.cpus()[0].model}, load ${os.loadavg()[0].toFixed(1)}`);
  for (const [index, title] of Object.keys(contenders).entries()) {
    const all = times[index].map((seconds) => seconds.toFixed(2)).join(", ");
    console.log(`${title}: ${median(times[index]).toFixed(2)} s (${all})`);
  }
  const [muster, empty, helm] = times.map(median);
  console.log(`Target, at most ${(empty + helm).toFixed(2)} s: ${muster <= empty + helm ? "holds" : "missed"}`);
}

// Exit handlers stop the control plane.
main().then(
  () => process.exit(0),
  (error) => {
    console.error(error.message);
    process.exit(1);
  },
);
