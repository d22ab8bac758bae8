// Watches a rollout from outside, through the API server, in the same way for every contender.
const { Informer } = require("../dist/kube/informer");
const { Budgets, Nodes, Pods, uidOf } = require("../dist/kube/kinds");
const { isReady } = require("../tests/support/workload");

const isServing = (object) => isReady(object) && !object.metadata.deletionTimestamp && !object.spec?.unschedulable;

function summary(object) {
  const { name, namespace, uid, labels } = object.metadata;
  const { disruptionsAllowed } = object.status ?? {};
  return { metadata: { name, namespace, uid }, app: labels?.app, serving: isServing(object), disruptionsAllowed };
}

/** A count that remembers its extremes. */
class Gauge {
  value = 0;
  least = 0;
  most = 0;

  add(change) {
    this.value += change;
    this.least = Math.min(this.least, this.value);
    this.most = Math.max(this.most, this.value);
  }

  reset() {
    this.least = this.most = this.value;
  }
}

const changeIn = (test, current, previous) => Number(!!current && test(current)) - Number(!!previous && test(previous));
const serves = (object) => object.serving;

class Observer {
  readyPods = new Gauge();
  readyNodes = new Gauge();
  machines = new Gauge();
  readyByApp = new Map();
  podsMade = 0;
  oldNodes = new Set();

  /** `machineKind` is the object that exists from a machine's request until its end. */
  constructor(api, work, machineKind = Nodes) {
    const watch = (kind) => new Informer(api, kind, { trim: summary });
    Object.assign(this, { work, signal: api.options.signal });
    Object.assign(this, { pods: watch(Pods), nodes: watch(Nodes), budgets: watch(Budgets) });
    this.requested = machineKind === Nodes ? this.nodes : watch(machineKind);
    this.requested.subscribe((current, previous) => this.machines.add(changeIn(Boolean, current, previous)));
    this.nodes.subscribe((current, previous) => {
      this.readyNodes.add(changeIn(serves, current, previous));
      if (!current) this.oldNodes.delete(uidOf(previous));
    });
    this.pods.subscribe((current, previous) => {
      const { app } = current ?? previous;
      if (!this.readyByApp.has(app)) this.readyByApp.set(app, new Gauge());
      for (const gauge of [this.readyPods, this.readyByApp.get(app)]) gauge.add(changeIn(serves, current, previous));
      if (!previous) this.podsMade++;
    });
  }

  async start() {
    await Promise.all(
      [...new Set([this.pods, this.nodes, this.budgets, this.requested])].map((cache) => cache.start()),
    );
    return this;
  }

  untilNodesReady() {
    return this.nodes.until(() => this.readyNodes.value === this.work.nodes, this.signal);
  }

  async untilWorkloadReady() {
    const { deployments, replicas } = this.work;
    await this.pods.until(() => this.readyPods.value === deployments * replicas, this.signal);
    const allowing = () => this.budgets.all().filter((budget) => budget.disruptionsAllowed === 1);
    await this.budgets.until(() => allowing().length === deployments, this.signal);
  }

  begin() {
    for (const gauge of [this.readyPods, this.readyNodes, this.machines, ...this.readyByApp.values()]) gauge.reset();
    this.podsMade = 0;
    this.oldNodes = new Set(this.nodes.all().map(uidOf));
  }

  untilReplaced() {
    return this.nodes.until(() => this.oldNodes.size === 0 && this.readyNodes.value >= this.work.nodes, this.signal);
  }

  figures() {
    return {
      leastReadyPods: this.readyPods.least,
      brokenBudgets: [...this.readyByApp.values()].filter(({ least }) => least < this.work.replicas - 1).length,
      leastReadyNodes: this.readyNodes.least,
      peakMachines: this.machines.most,
      podMoves: this.podsMade,
    };
  }
}

module.exports = { Observer };
