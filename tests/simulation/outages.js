// For stories of outages that are longer than any that a seed draws.
const { MINUTE, withPool } = require("./pools.js");
const { podsOf } = require("./scriptedPods.js");
const { when } = require("./story/faults.js");
const { isHealthy } = require("./world/objects.js");

const PATIENT = { joinTimeout: "15m", drain: { timeout: "15m" }, health: { unhealthyAfter: "5m" } };

function withPatientPool({ spec = {}, ...options }, story) {
  return withPool({ alone: true, spec: { ...PATIENT, ...spec }, ...options }, async (world, spec) => {
    await world.clock.sleep(10 * MINUTE);
    world.delays.podStart = [10_000, 15_000];
    await story(world, spec);
  });
}

async function readyLater(world, app) {
  await world.clock.sleep(MINUTE);
  return podsOf(world, app).filter(isHealthy).length;
}

const evictionsOf = ({ cluster }, app) => cluster.workloads.apps.get(app).evictions;

/** Every Node's Ready turns to this status while its pods run on, until the time that `delayOf` gives its machine. */
function flapNodes({ cluster: { kubelets, nodes }, cloud, clock }, status, delayOf) {
  for (const machine of cloud.all().filter(({ name }) => nodes.get(name))) {
    const { name, version } = machine;
    if (status === "Unknown") kubelets.stop(name);
    kubelets.setCondition(name, "Ready", status);
    clock.after(delayOf(machine), () => {
      if (!nodes.get(name)) return;
      kubelets.register({ name, version, labels: {}, taints: [], room: cloud.traits.room });
      kubelets.reportReady(name);
    });
  }
}

/** An `up` whose watch on this kind holds its events back for 85 s, from when the condition holds. */
function upWithLateWatch(world, spec, kind, condition) {
  let late;
  const holdBack = () => {
    late = [];
    world.clock.after(85_000, () => {
      for (const deliver of late) deliver();
      late = undefined;
    });
  };
  const up = world.stack.up(spec, when(condition, holdBack));
  const { surroundings } = world.stack.runs.at(-1);
  const real = surroundings.transport();
  const watch = (request, onEvent, signal) => {
    const deliver = (event) => (late && request.kind.kind === kind ? late.push(() => onEvent(event)) : onEvent(event));
    return real.watch(request, deliver, signal);
  };
  surroundings.transport = () => ({ ...real, watch });
  return up;
}

module.exports = { evictionsOf, flapNodes, readyLater, upWithLateWatch, withPatientPool };
