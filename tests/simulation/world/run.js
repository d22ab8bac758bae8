const { loadKubeconfig } = require("../../../dist/lifecycle/kube/kubeconfig.js");
const { KubeError } = require("../../../dist/lifecycle/kube/transport.js");
const { cloudError } = require("./cloud.js");

const STOP_GRACE_MS = 4000;
const LONGEST_RUN_MS = 12 * 3_600_000;
const MOST_CLOCK_READS_IN_AN_INSTANT = 2_000_000;
/** The faults that a run may fail over. It must ride out all others. */
const FATAL = ["lateFailure", "lostCloudReply", "cloudError"];

// Every run has the same kubeconfig, and reading it anew would take an eighth of a story's time.
let kubeconfig;
const loadOnce = (choice) => (kubeconfig ??= loadKubeconfig(choice));

/**
 * One provider process, as the lifecycle's `World`. Each request has two step boundaries: before it is sent, and after
 * it has taken effect but before its answer arrives. `at` maps a boundary's number to what happens there.
 */
class Run {
  alive = true;
  boundaries = 0;
  counts = { requests: 0, cloudCalls: 0, timers: 0, openTimers: 0, watches: [] };
  controller = new AbortController();
  warnings = [];
  #death = Promise.withResolvers();
  #lastArrival = 0;
  #instant = { time: 0, reads: 0 };

  constructor(world, { purpose, spec, rates = {}, at = new Map() }) {
    Object.assign(this, { world, purpose, spec, rates, at, startedAt: world.clock.now() });
    const say = (message) => world.trace?.(`  says: ${message}`);
    const log = { progress() {}, info: say, warn: (message) => (say(message), this.warnings.push(message)) };
    const componentUrn = "urn:pulumi:test::simulation::muster:index:NodePool::workers";
    this.operation = { signal: this.controller.signal, log, componentUrn, stackSetting: () => undefined };
    const transport = { request: (...args) => this.#request(...args), watch: (...args) => this.#watch(...args) };
    this.surroundings = {
      clock: { now: () => this.#now(), after: (ms, callback) => this.#after(ms, callback) },
      randomText: (length) => world.random.text(length),
      loadKubeconfig: loadOnce,
      transport: () => ({ ...transport, close() {} }),
      openProvider: async ({ custom }) => world.cloud.provider(custom.config, this),
      folder: __dirname,
    };
  }

  /** Resolves when the work has ended or the process has died, with `error` set if it failed. */
  async perform(work) {
    const { clock, referee } = this.world;
    const cancel = clock.after(LONGEST_RUN_MS, () => referee.foul("liveness", "the run never ends"));
    const ended = work().then(
      () => (this.succeeded = this.alive),
      (error) => (this.error = error),
    );
    await Promise.race([ended, this.#death.promise]);
    cancel();
    this.alive = false;
  }

  kill({ overstayed = false } = {}) {
    if (!this.alive) return;
    this.world.trace?.("the process is killed");
    Object.assign(this, { alive: false, killed: true, overstayed });
    this.#death.resolve();
  }

  stop() {
    this.world.trace?.("the process is told to stop");
    this.controller.abort(new Error("the user stopped it"));
    this.world.clock.after(STOP_GRACE_MS, () => this.kill({ overstayed: true }));
  }

  suffers(fault) {
    if (!this.world.random.chance(this.rates[fault])) return false;
    this.world.note(fault);
    if (FATAL.includes(fault)) this.mayFail = true;
    return true;
  }

  callCloud(what, work) {
    this.counts.cloudCalls++;
    const { world } = this;
    return this.#exchange(world.delay("cloud"), async () => {
      world.trace?.(`  cloud: ${what}`);
      if (this.suffers("throttling")) throw cloudError("slow down", "Throttled");
      if (this.suffers("cloudError")) throw cloudError("internal error");
      const result = await work();
      if (this.suffers("lostCloudReply")) throw cloudError("connection reset");
      return result;
    });
  }

  #request(request, signal) {
    const { world } = this;
    this.counts.requests++;
    if (this.alive) world.referee.onSend(this, request);
    // The API server takes one process's requests in the order that they were sent.
    this.#lastArrival = Math.max(this.#lastArrival, world.clock.now() + world.delay("api"));
    const serve = () => {
      const { method, kind, name, body, subresource = "" } = request;
      if (method !== "GET" && !["Lease", "Event"].includes(kind.kind)) {
        const detail = kind.kind === "Node" ? JSON.stringify(body.spec ?? "") : subresource;
        world.trace?.(`  api: ${method} ${kind.kind} ${name ?? body.metadata.name} ${detail}`);
      }
      if (this.suffers("apiThrottling")) throw new KubeError(429, "too many requests");
      const result = world.referee.watchRequest(this, request, () => world.cluster.serve(request));
      if (this.suffers("lostApiReply")) throw new KubeError(0, "connection reset");
      return result;
    };
    // Lease renewals would be most of the boundaries of a long wait.
    const isStep = request.kind?.kind !== "Lease" || request.method !== "PATCH";
    return this.#exchange(this.#lastArrival - world.clock.now(), serve, signal, isStep);
  }

  /** What has been sent takes effect even if the process has died or given up meanwhile. */
  #exchange(latency, serve, signal, isStep = true) {
    return new Promise((resolve, reject) => {
      if (isStep) this.#boundary();
      if (!this.alive) return;
      const answer = (settle) => (value) => {
        if (isStep) this.#boundary();
        if (!this.alive) return;
        if (signal?.aborted) reject(signal.reason);
        else settle(value);
      };
      this.world.clock.after(latency, () => new Promise((done) => done(serve())).then(answer(resolve), answer(reject)));
    });
  }

  #boundary() {
    if (this.alive) this.at.get(this.boundaries++)?.(this);
  }

  #watch({ kind, query }, onEvent, signal) {
    const { cluster, clock } = this.world;
    if (signal.aborted) return Promise.reject(signal.reason);
    if (cluster.isDown) return Promise.reject(new KubeError(0, "connection refused"));
    const store = cluster.store(kind.kind);
    this.counts.watches.push(kind.kind);
    return new Promise((resolve, reject) => {
      let next = Number(query.resourceVersion);
      let cancel;
      const deliver = () => {
        cancel = undefined;
        if (!this.alive) return end();
        while (next < store.history.length) onEvent(store.history[next++]);
      };
      const notice = () => (cancel ??= clock.after(this.world.delay("watch"), deliver));
      const abort = () => end(signal.reason);
      const end = (error) => {
        cancel?.();
        store.watchers.delete(notice);
        cluster.watches.delete(end);
        signal.removeEventListener("abort", abort);
        if (this.alive) (error ? reject : resolve)(error);
      };
      store.watchers.add(notice);
      cluster.watches.add(end);
      signal.addEventListener("abort", abort);
      notice();
    });
  }

  #now() {
    const { time } = this.world.clock;
    if (time !== this.#instant.time) this.#instant = { time, reads: 0 };
    if (++this.#instant.reads > MOST_CLOCK_READS_IN_AN_INSTANT) {
      this.world.referee.foul("liveness", "a busy loop");
      throw new Error("a busy loop");
    }
    return time;
  }

  #after(ms, callback) {
    const { counts } = this;
    let open = true;
    const close = () => {
      if (open) counts.openTimers--;
      open = false;
    };
    counts.timers++;
    counts.openTimers++;
    const cancel = this.world.clock.after(ms, () => this.alive && (close(), callback()));
    return () => (close(), cancel());
  }
}

module.exports = { Run };
