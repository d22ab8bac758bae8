// Rounds in which an operator steers a rollout: with checks, a soak, a rollback, a window, a pause or an abort.
const assert = require("node:assert/strict");
const { assertInOrder, assertSucceeded } = require("../outcome.js");
const { isMadeFrom } = require("../referee/limits.js");
const { BAD_IMAGES, ERRORING_IMAGE, HOSTILE_IMAGES, isSound } = require("../world/images.js");
const { obstaclesTo } = require("./obstacles.js");

const MINUTE_MS = 60_000;
const CHECKS = [
  { name: "url", interval: "2s", failures: 2, http: { url: "http://shop.invalid/" } },
  { name: "errors", interval: "2s", prometheus: { url: "http://prometheus.invalid", query: "errors", max: 0 } },
];

/** Whether the last `up` left every machine at the present template, which is then the stable one. */
function isAtRest({ world: { stack, cloud }, spec }) {
  const last = stack.runs.findLast(({ isAgent }) => !isAgent);
  const isComplete = last.succeeded && last.purpose === "update" && last.spec === spec && stack.replaced.length === 0;
  const machines = cloud.all();
  return isComplete && isSound(spec) && machines.length > 0 && machines.every((one) => isMadeFrom(one, spec));
}

const nextTemplate = ({ random, spec }) =>
  spec.strategy === "inPlace"
    ? { version: random.pick(["1.33.6", "1.34.4"]) }
    : { image: spec.image === "fifth" ? "sixth" : "fifth" };

/** A rollout under checks, which is then taken back. */
async function checkedRollout(story) {
  const { random, world, injector, spec: good } = story;
  const { monitoring, clock } = world;
  const mayRollBack = good.strategy !== "inPlace" && isAtRest(story) && random.chance(0.7);
  const rollout = {
    ...good.rollout,
    checks: random.pick([[CHECKS[0]], [CHECKS[1]], CHECKS]),
    soak: random.pick(["0s", "8s", "20s"]),
    onFailure: mayRollBack ? "rollBack" : "stop",
  };
  const image = random.pick([ERRORING_IMAGE, random.pick([...BAD_IMAGES, ...HOSTILE_IMAGES]), ERRORING_IMAGE]);
  const template = good.strategy !== "inPlace" && random.chance(0.7) ? { image } : nextTemplate(story);
  const surge = mayRollBack && image === ERRORING_IMAGE && random.chance(0.3) && { maxSurge: "100%" };
  story.spec = { ...good, ...template, ...surge, rollout, stable: mayRollBack ? good : undefined };
  const trouble = random.pick([undefined, undefined, undefined, "downUntil", "failingUntil"]);
  if (trouble) {
    world.note(`monitoring ${trouble}`);
    const ms = random.pick([3000, 30_000, 150_000]);
    monitoring.troubledUntil = Math.max(monitoring.troubledUntil, clock.now() + 20_000 + ms);
    clock.after(random.between(0, 20_000), () => (monitoring[trouble] = clock.now() + ms));
  }
  const isCalm = obstaclesTo(world, good).length === 0 && injector.harmedAt < 0 && story.person.meddledAt < 0;
  const isFaulty = random.chance(0.5);
  await story.up(isFaulty ? injector.faults() : {});
  const run = world.stack.runs.at(-1);
  if (/was rolled back to/.test(run.error?.message)) world.note("rolled back");
  if (isCalm && !isFaulty && run.hasRolledBack && !world.cluster.workloads.apps.has("ledger")) {
    if (story.spec.image === ERRORING_IMAGE) assertInOrder(world, good);
  }
  if (!isFaulty || random.chance(0.5)) return void (story.spec = good);
  // The same program again, which may have a rollback to finish. One that has rolled out is the stable template now.
  const isRolledOut = run.succeeded || world.cloud.all().every((machine) => isMadeFrom(machine, story.spec));
  if (!isRolledOut && run.spec.name === world.stack.state?.spec.name) await story.up({});
  story.spec = good;
}

/** A window that is closed, or closes in mid-run, or a pause. */
async function deferredRollout(story) {
  const { random, world, injector, spec: before } = story;
  const { clock, operator } = world;
  if (world.stack.replaced.length > 0) return;
  const inMs = random.pick([0, random.between(0, 8000), random.between(0, 30_000)]);
  const change = random.pick([nextTemplate(story), nextTemplate(story), { size: Math.max(1, before.size - 2) }]);
  const opened = new Date(Math.floor(clock.now() / MINUTE_MS - 1) * MINUTE_MS);
  const window = { start: opened.toISOString().slice(11, 16), duration: `${clock.now() + inMs - opened.getTime()}ms` };
  const byWindow = random.chance(0.5);
  const closing = byWindow && { rollout: { ...before.rollout, windows: [window] }, closesAt: clock.now() + inMs };
  story.spec = { ...before, ...change, ...closing };
  if (byWindow) world.note("closing window");
  const cancel = byWindow ? () => {} : clock.after(inMs, () => operator.pause());
  const isClear = () => obstaclesTo(world, story.spec).length === 0;
  const isCalm = isClear() && injector.harmedAt < 0 && story.person.meddledAt < 0 && isAtRest({ world, spec: before });
  const isFaulty = random.chance(0.5);
  const run = await world.stack.up(story.spec, isFaulty ? injector.faults() : {});
  if (isCalm && !isFaulty && isClear()) assertSucceeded(run);
  if (run.warnings.some((warning) => warning.startsWith("Deferred"))) world.note("deferred");
  else if (run.succeeded && isCalm && !isFaulty && isClear()) assertInOrder(world, story.spec);
  cancel();
  operator.resume();
  story.spec = { ...before, ...change };
}

async function abortedRollout(story) {
  const { random, world } = story;
  const { clock, cluster, operator, stack } = world;
  if (stack.replaced.length > 0) return;
  story.spec = { ...story.spec, ...nextTemplate(story) };
  const isCalm = !cluster.isDown;
  let abortedAt = -Infinity;
  const abort = (run) => {
    if (!run.hasWritten) return;
    operator.abort();
    abortedAt = clock.now();
  };
  const run = await stack.up(story.spec, { at: new Map([[random.between(30, 160), abort]]) });
  if (abortedAt < 0 || !isCalm) return;
  assert.ok(clock.now() - abortedAt <= 5000, `abort: the run went on for ${clock.now() - abortedAt} ms`);
  if (/muster abort/.test(run.error?.message)) world.note("aborted");
}

const CONTROL_ROUNDS = [
  checkedRollout,
  checkedRollout,
  checkedRollout,
  deferredRollout,
  deferredRollout,
  abortedRollout,
];

module.exports = { CONTROL_ROUNDS, isAtRest, nextTemplate };
