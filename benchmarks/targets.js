// Judges the results against what Muster sets out to do.
const { summarise } = require("./results");
const { WORKS } = require("./works");

const PEERS = ["kubectl", "karpenter"];
const PULUMI_MESSAGE_BYTES = 400 * 2 ** 20;
const CONFIG_MAP_BYTES = 2 ** 20;

const times = (ratio) => `${ratio.toFixed(2)} ×`;

/** `needs` lists the scenarios and contenders that `judge` is given. It returns the figure, and whether that is enough. */
const target = (title, needs, judge) => ({ title, needs, judge });

const aheadOfPeers = (work, pods) =>
  target(
    `30 nodes, ${pods} pods: at least 1.5 × as fast as the best peer`,
    ["muster", ...PEERS].map((contender) => [work, contender]),
    (muster, ...peers) => {
      const ratio = Math.min(...peers.map((peer) => peer.median("seconds"))) / muster.median("seconds");
      return [times(ratio), ratio >= 1.5];
    },
  );

const scalesIn = (title, key) =>
  target(
    `1,000 nodes: ${title} per node at most 1.2 × that at 100`,
    ["hundred", "thousand"].map((work) => [work, "muster"]),
    (small, large) => {
      const ratio = large.median(key) / WORKS.thousand.nodes / (small.median(key) / WORKS.hundred.nodes);
      return [times(ratio), ratio <= 1.2];
    },
  );

const TARGETS = [
  target(
    "Standard: at most 1.10 × the floor",
    ["muster", "floor"].map((contender) => ["standard", contender]),
    (muster, floor) => {
      const ratio = muster.median("seconds") / floor.median("seconds");
      return [times(ratio), ratio <= 1.1];
    },
  ),
  aheadOfPeers("parallel", 300),
  aheadOfPeers("sparse", 120),
  target(
    "Nothing to do at 100 nodes: at most 2.5 s more than an empty stack",
    ["muster", "empty"].map((contender) => ["idle", contender]),
    (muster, empty) => {
      const extra = muster.median("seconds") - empty.median("seconds");
      return [`${extra.toFixed(1)} s`, extra <= 2.5];
    },
  ),
  scalesIn("time", "seconds"),
  scalesIn("API requests", "requests"),
  target("1,000 nodes: provider process under 400 MB", [["thousand", "muster"]], (muster) => {
    const most = muster.most("providerMegabytes");
    return [`${most} MB at most`, most < 400];
  }),
  target("5,000 nodes: completes, with state under 400 MiB and record under 1 MiB", [["limit", "muster"]], (muster) => {
    const [state, record] = [muster.most("stateBytes"), muster.most("recordBytes")];
    const figure = `state ${(state / 2 ** 20).toFixed(1)} MiB, record ${(record / 2 ** 20).toFixed(2)} MiB`;
    return [figure, state < PULUMI_MESSAGE_BYTES && record < CONFIG_MAP_BYTES];
  }),
];

const podsOf = (work) => work.deployments * work.replicas;

/** What must hold in every one of Muster's runs. */
const RULES = {
  "no PodDisruptionBudget violated": (run) => run.brokenBudgets === 0,
  "no limit exceeded": (run, work) => run.peakMachines <= work.nodes + work.surge && run.leastReadyNodes >= work.nodes,
  "each pod moved once": (run, work) => run.podMoves === (work.changesNothing ? 0 : podsOf(work)),
};

/** A row for each target: its title, the figure, the fewest runs behind it, and the verdict. */
function judgeTargets(results) {
  const verdict = (holds) => (holds ? "holds" : "**missed**");
  const unmeasured = (title) => [title, "", 0, "not measured"];
  const measured = TARGETS.map(({ title, needs, judge }) => {
    const summaries = needs.map(([work, contender]) => summarise(results, work, contender));
    if (summaries.includes(undefined)) return unmeasured(title);
    const [figure, holds] = judge(...summaries);
    return [title, figure, Math.min(...summaries.map(({ runs }) => runs)), verdict(holds && !summaries[0].failed)];
  });
  const runs = results.filter(({ contender, failed }) => contender === "muster" && !failed);
  const rules = Object.entries(RULES).map(([rule, test]) => {
    const title = `Every scenario: ${rule}`;
    const kept = runs.filter((run) => test(run, WORKS[run.work])).length;
    return runs.length === 0
      ? unmeasured(title)
      : [title, `in ${kept} runs`, runs.length, verdict(kept === runs.length)];
  });
  return [...measured, ...rules];
}

module.exports = { judgeTargets };
