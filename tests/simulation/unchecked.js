// For stories that judge their outcome themselves, so that a failure shows the harm and not the first broken rule.
const { withPatientPool } = require("./outages.js");
const { MINUTE } = require("./pools.js");
const { readyOf } = require("./scriptedScheduling.js");
const { GRANTS } = require("./world/rbac.js");

function withoutChecker(options, story) {
  return withPatientPool({ apps: {}, ...options }, (world, spec) => {
    world.referee.rules.length = 0;
    world.cluster.grants = GRANTS.current;
    return story(world, spec);
  });
}

async function errorsOfTwoRuns({ stack }, spec, faults) {
  return [await stack.up(spec, faults), await stack.up(spec)].map(({ error }) => error?.message);
}

async function deploy({ cluster, clock }, name, app) {
  const deployed = cluster.workloads.deploy(name, app);
  await clock.sleep(5 * MINUTE);
  return deployed;
}

async function outcomeOf(world, { error }, app) {
  await world.clock.sleep(10 * MINUTE);
  return { error: error?.message, ready: readyOf(world, app) };
}

const hasCordon = ({ cluster }) => cluster.nodes.all().some(({ spec }) => spec.unschedulable);

module.exports = { deploy, errorsOfTwoRuns, hasCordon, outcomeOf, withoutChecker };
