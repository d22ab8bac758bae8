const { hasTaint, isReady, isUnderPressure, OUTSIDER } = require("../world/objects.js");

/** How long news of a Node may take to reach a decision, and that decision to reach the cluster. */
const REACTION_MS = 2000;
/** The same for a call to the cloud, which may be throttled. */
const CLOUD_REACTION_MS = 10_000;
/** A bad condition other than Ready counts once it has lasted `unhealthyAfter` and has been looked at again. */
const VERDICT_MS = 30_000;

/** How the Nodes stand, and since when. */
class NodeFacts {
  /** The Nodes that a person has cordoned, by UID. */
  foreignCordons = new Set();
  /** The run whose cordon is on each Node. */
  cordonedBy = new Map();
  /** Whose cordon was last lifted from each Node, and when. */
  liftedCordons = new Map();
  /** When each Node last stopped being able to take pods, or last began to. */
  changedAt = new Map();
  /** The Nodes that are Ready, admitted and free of bad conditions. */
  usable = new Set();
  #standings = new Map();

  /** @param {import("../world/index.js").World} world */
  constructor(world) {
    this.world = world;
    world.cluster.nodes.watchers.add(({ type, object: node }) => {
      const { name } = node.metadata;
      const isOpen = type === "DELETED" || !node.spec.unschedulable;
      const run = this.cordonedBy.get(name);
      if (isOpen && this.cordonedBy.delete(name)) this.liftedCordons.set(name, { run, at: world.clock.now() });
      const isAdmitted = type !== "DELETED" && isReady(node) && !hasTaint(node, "muster/joining");
      const isUsable = isAdmitted && !isUnderPressure(node);
      const standing = Number(isAdmitted) + Number(isUsable);
      if (standing === (this.#standings.get(name) ?? 0) || name === OUTSIDER) return;
      this.#standings.set(name, standing);
      this.changedAt.set(name, world.clock.now());
      this.usable[isUsable ? "add" : "delete"](name);
    });
  }

  isForeign(name) {
    return this.foreignCordons.has(this.world.cluster.nodes.get(name)?.metadata.uid);
  }

  isAvailable(name) {
    return this.usable.has(name) && !this.cordonedBy.has(name);
  }

  /** The time before which a run must have known how things stood. */
  horizon(reactionMs) {
    const { from, until } = this.world.cluster.outage;
    const now = this.world.clock.now();
    return (now < until + REACTION_MS + reactionMs ? from : now) - reactionMs;
  }

  /** The same for an order to the cloud, which is sent again after a pause if it was throttled. */
  cloudHorizon(run) {
    return this.horizon(run.throttledAt > this.world.clock.now() - CLOUD_REACTION_MS ? CLOUD_REACTION_MS : REACTION_MS);
  }

  /** Whether the run need not yet know how this machine's Node stands. */
  isNews({ name, harm }, horizon) {
    return this.changedAt.get(name) >= horizon - (harm === "pressure" ? VERDICT_MS : 0);
  }
}

/** What every set of rules is given. */
class Rules {
  /**
   * @param {import("../world/index.js").World} world
   * @param {NodeFacts} nodes
   * @param {(rule: string, message: string) => void} violation
   */
  constructor(world, nodes, violation) {
    this.world = world;
    this.clock = world.clock;
    this.cloud = world.cloud;
    this.cluster = world.cluster;
    this.nodes = nodes;
    this.violation = violation;
  }

  machinesOf(run) {
    return this.cloud.all().filter(({ pool }) => pool === run.spec.name);
  }
}

module.exports = { CLOUD_REACTION_MS, NodeFacts, REACTION_MS, Rules, VERDICT_MS };
