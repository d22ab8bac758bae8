// One run of one contender on one work, on a control plane of its own. It is a process, and sends its figures back.
const os = require("node:os");
const { ensureSimulator } = require("../dist/providers/local/simulation/simulator");
const { startControlPlane } = require("../tests/support/controlPlane");
const { openAccount } = require("./account");
const { CONTENDERS } = require("./contenders");
const { Observer } = require("./observer");
const { Processes } = require("./processes");
const { deployWorkload } = require("./workload");
const { WORKS } = require("./works");

const LONGEST_MS = 3_600_000;

async function measure(work, contender, plane, processes) {
  await ensureSimulator(plane.record, work.delays, plane.api.options.signal);
  const account = await openAccount(plane);
  const pool = await contender.prepare({ work, plane, processes, kubeconfigPath: account.kubeconfigPath });
  const observer = await new Observer(plane.api, work, pool.machineKind).start();
  await observer.untilNodesReady();
  await deployWorkload(plane.api, work);
  await observer.untilWorkloadReady();

  const requestsBefore = await account.requestsSoFar();
  const peaks = processes.measure();
  observer.begin();
  const startedAt = performance.now();
  await Promise.all([pool.roll(), work.changesNothing || observer.untilReplaced()]);
  const seconds = Math.round((performance.now() - startedAt) / 10) / 100;
  const load = Math.round(os.loadavg()[0] * 10) / 10;
  const usage = { ...peaks(), requests: (await account.requestsSoFar()) - requestsBefore };
  await observer.untilWorkloadReady();
  return { seconds, ...observer.figures(), ...usage, ...(await pool.figures?.()), load };
}

async function main([work, contender]) {
  setTimeout(() => fail(new Error(`not done after ${LONGEST_MS / 60_000} minutes`)), LONGEST_MS).unref();
  const processes = new Processes();
  const plane = await startControlPlane();
  const figures = await measure(WORKS[work], CONTENDERS[contender], plane, processes);
  // Exit handlers stop the contender and the control plane, however the trial ends.
  process.send(figures, () => process.exit(0));
}

function fail(error) {
  console.error(error.message);
  process.exit(1);
}

process.on("disconnect", () => process.exit(1));
main(process.argv.slice(2)).catch(fail);
