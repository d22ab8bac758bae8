const { KubeError, loadKubeconfig } = require("../product.js");
const { cloudError, HOME_ACCOUNT } = require("./provider.js");
const { selectorOf } = require("./selectors.js");
const { describeWrite } = require("./transcript.js");

const STOP_GRACE_MS = 4000;
const LONGEST_RUN_MS = 12 * 3_600_000;
const MOST_CLOCK_READS_IN_AN_INSTANT = 2_000_000;
/**
 * @typedef {object} Faults
 * @property {Record<string, number>} [rates] The chance of each fault on a request.
 * @property {{ get(boundary: number): ((run: Run) => unknown) | undefined }} [at]
 * @property {string} [account]
 * @property {number} [skew] How many milliseconds the process's clock is ahead of the cluster's.
 * @property {string} [lists] Makes the provider's lists `empty`, or name each machine `twice`.
 */

/** The faults that a run may fail over. It must ride out all others. */
const FATAL = ["lateFailure", "lostCloudReply", "cloudError"];

// Every run has the same kubeconfig, and reading it anew would take an eighth of a story's time.
let kubeconfig;

/**
 * One provider process. Each request has two step boundaries: before it is sent, and after it has taken effect but
 * before its answer arrives. `at` maps a boundary's number to what happens there.
 */
class Run {
  alive = true;
  succeeded = false;
  killed = false;
  /** It was killed since it did not stop in time. */
  overstayed = false;
  /** The diff showed no change. */
  unchanged = false;
  /** It met a fault that it need not ride out. */
  mayFail = false;
  error;
  boundaries = 0;
  counts = { requests: 0, cloudCalls: 0, timers: 0, openTimers: 0, watches: [] };
  controller = new AbortController();
  /** The pool's machines when it began. */
  found = [];
  hasRolledBack = false;
  /** @type {ReturnType<typeof import("../referee/limits.js").limitsOf>} The referee's. */
  limits;
  /** An agent's process makes many runs, and is judged from each lease that it takes to the end of that run. */
  isAgent = false;
  isJudged = false;
  /** The machines that it made. */
  made = [];
  /** What it evicted, as the referee has noted. */
  evictions = [];
  warnings = [];
  messages = [];
  /** Its next request gets a 401, upon which it has a fresh token. */
  isTokenExpired = false;
  /** Until then a fresh token gets a 401 too. */
  unauthorizedUntil = -Infinity;
  refusedAt = -Infinity;
  frozenAt = -Infinity;
  thawsAt = -Infinity;
  throttledAt = -Infinity;
  /** While it is frozen: the timers that are due, and then the answers and events that have arrived. */
  #backlog;
  #death = Promise.withResolvers();
  #lastArrival = 0;
  #instant = { time: 0, reads: 0 };

  /**
   * @param {import("./index.js").World} world
   * @param {{ purpose: string, spec: any } & Faults} options
   */
  constructor(
    world,
    { purpose, spec, rates = {}, at = new Map(), account = HOME_ACCOUNT, lists = undefined, skew = 0 },
  ) {
    this.world = world;
    this.purpose = purpose;
    this.isDestroy = purpose === "delete";
    this.spec = spec;
    this.rates = rates;
    this.at = at;
    this.account = account;
    this.lists = lists;
    this.skew = skew;
    this.startedAt = world.clock.now();
    const { provider = (real) => real } = world.sabotage;
    /** @type {import("../product.js").Surroundings} */
    this.surroundings = {
      clock: { now: () => this.#now(), after: (ms, callback) => this.#after(ms, callback) },
      randomText: (length) => world.random.text(length),
      loadKubeconfig: (choice) => (kubeconfig ??= loadKubeconfig(choice)),
      transport: () => ({
        request: (request, signal, onDate) => this.#request(request, signal, onDate),
        watch: (request, onEvent, signal) => this.#watch(request, onEvent, signal),
        close() {},
      }),
      openProvider: async (settings) => provider(world.cloud.provider(Object(settings.custom).config, this)),
      fetch: (url) => this.#exchange(world.delay("api"), () => world.monitoring.answer(String(url))),
      folder: __dirname,
    };
  }

  /** @returns {import("../product.js").Operation} */
  operationOn({ name = "workers" }) {
    const info = (message) => (this.world.trace?.(`  says: ${message}`), void this.messages.push(message));
    const log = { progress() {}, info, warn: (message) => (info(message), void this.warnings.push(message)) };
    const componentUrn = `urn:pulumi:test::simulation::muster:index:NodePool::${name}`;
    return {
      ...{ signal: this.controller.signal, log, componentUrn, stackSetting: () => undefined },
      deployment: this,
      programRan: async () => !this.isDestroy,
      isDestroy: () => Promise.reject(new Error("only a mesh asks this")),
      backend: () => "backend",
    };
  }

  /** Resolves when the work has ended or the process has died, with `error` set if it failed. */
  async perform(work, { isEndless = false } = {}) {
    const { clock, referee } = this.world;
    const cancel = clock.after(LONGEST_RUN_MS, () => isEndless || referee.violation("liveness", "the run never ends"));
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
    this.#death.resolve(undefined);
  }

  stop() {
    this.world.trace?.("the process is told to stop");
    this.controller.abort(new Error("the user stopped it"));
    this.world.clock.after(STOP_GRACE_MS, () => this.kill({ overstayed: true }));
  }

  /** As when a laptop sleeps: nothing reaches the process for this long, and then everything at once. */
  freeze(ms) {
    if (this.#backlog) return;
    const { clock } = this.world;
    const backlog = (this.#backlog = { timers: [], arrivals: [] });
    this.mayFail = true;
    this.frozenAt = clock.now();
    this.thawsAt = clock.now() + ms;
    clock.after(ms, () => {
      this.world.trace?.("the process thaws");
      this.#backlog = undefined;
      for (const callback of [...backlog.timers, ...backlog.arrivals]) clock.after(0, callback);
    });
  }

  suffers(fault) {
    if (!this.world.random.chance(this.rates[fault])) return false;
    this.world.note(fault);
    if (FATAL.includes(fault)) this.mayFail = true;
    if (fault === "throttling" || fault === "apiThrottling") this.throttledAt = this.world.clock.now();
    return true;
  }

  callCloud(what, work) {
    const { world } = this;
    this.counts.cloudCalls++;
    if (this.alive) world.referee.onCloudCall(this, what);
    return this.#exchange(world.delay("cloud"), async () => {
      world.trace?.(`  cloud: ${what}`);
      world.transcript?.add(world.clock.elapsed, what);
      if (this.suffers("throttling")) throw cloudError("slow down", "Throttled");
      if (this.suffers("cloudError")) {
        // Nobody can tell whether the script has begun, so it is sent again as if it had been throttled.
        if (what.startsWith("upgrade")) this.throttledAt = world.clock.now();
        throw cloudError("internal error");
      }
      const result = await work();
      if (this.suffers("lostCloudReply")) throw cloudError("connection reset");
      return result;
    });
  }

  /** @param {import("../product.js").KubeRequest} sent */
  #request(sent, signal, onDate) {
    const { world } = this;
    const request = world.sabotage.requests?.(sent) ?? sent;
    const kind = request.kind?.kind;
    const isRenewal = kind === "Lease" && request.method === "PATCH";
    this.counts.requests++;
    if (this.alive) world.referee.onSend(this, request);
    // The API server takes one process's requests in the order that they were sent.
    this.#lastArrival = Math.max(this.#lastArrival, world.clock.now() + world.delay("api"));
    const serve = () => {
      if (request.method !== "GET") {
        world.transcript?.add(world.clock.elapsed, describeWrite(request));
        if (!isRenewal && kind !== "Event") world.trace?.(`  api: ${describeWrite(request)}`);
      }
      this.#authenticate(isRenewal);
      if (this.suffers("apiThrottling")) throw new KubeError(429, "too many requests");
      const result = world.referee.watchRequest(this, request, () => world.cluster.serve(request));
      if (this.suffers("lostApiReply")) throw new KubeError(0, "connection reset");
      onDate?.(Math.floor(world.clock.now() / 1000) * 1000);
      const { sight } = world.sabotage;
      if (!sight || !result?.metadata) return result;
      return result.items ? { ...result, items: result.items.map((item) => sight(item, kind)) } : sight(result, kind);
    };
    // Lease renewals would be most of the boundaries of a long wait.
    return this.#exchange(this.#lastArrival - world.clock.now(), serve, signal, !isRenewal);
  }

  #authenticate(isRenewal) {
    const now = this.world.clock.now();
    if (now >= this.unauthorizedUntil && !this.isTokenExpired) return;
    this.isTokenExpired = false;
    this.world.note(isRenewal ? "401 on a renewal" : "401 on a request");
    if (!isRenewal && now < this.unauthorizedUntil) Object.assign(this, { mayFail: true, refusedAt: now });
    throw new KubeError(401, "Unauthorized");
  }

  /** What has been sent takes effect even if the process has died or given up meanwhile. */
  #exchange(latency, serve, signal = undefined, isStep = true) {
    return new Promise((resolve, reject) => {
      if (isStep) this.#boundary();
      if (!this.alive) return;
      const answer = (settle, value) => {
        if (isStep) this.#boundary();
        this.#arrive(() => (signal?.aborted ? reject(signal.reason) : settle(value)));
      };
      this.world.clock.after(latency, () => {
        let result;
        try {
          result = serve();
        } catch (error) {
          return answer(reject, error);
        }
        if (!(result instanceof Promise)) return answer(resolve, result);
        result.then(
          (value) => answer(resolve, value),
          (error) => answer(reject, error),
        );
      });
    });
  }

  #arrive(callback) {
    if (this.#backlog) this.#backlog.arrivals.push(() => this.#arrive(callback));
    else if (this.alive) callback();
  }

  #boundary() {
    if (this.alive) this.at.get(this.boundaries++)?.(this);
  }

  /** @type {import("../product.js").Transport["watch"]} */
  #watch = async (request, onEvent, signal) => {
    const { cluster, clock, sabotage } = this.world;
    const { kind } = request.kind;
    signal.throwIfAborted();
    if (cluster.isDown) throw new KubeError(0, "connection refused");
    this.#authenticate(false);
    cluster.grants.authorize(request);
    const store = cluster.store(kind);
    const selects = selectorOf(request);
    this.counts.watches.push(kind);
    return new Promise((resolve, reject) => {
      let next = Number(request.query.resourceVersion);
      let cancel;
      let isOpen = true;
      const deliver = () => {
        cancel = undefined;
        while (isOpen && next < store.history.length) {
          const { type, object, previous } = store.history[next++];
          const [was, is] = [previous && selects(previous), type !== "DELETED" && selects(object)];
          if (!was && !is) continue;
          onEvent({
            type: !is ? "DELETED" : was ? "MODIFIED" : "ADDED",
            object: sabotage.sight?.(object, kind) ?? object,
          });
        }
      };
      const notice = () => {
        if (!this.alive) return end();
        cancel ??= clock.after(this.world.delay("watch"), () => this.#arrive(deliver));
      };
      const abort = () => end(signal.reason);
      const end = (error = undefined) => {
        isOpen = false;
        cancel?.();
        store.watchers.delete(notice);
        cluster.watches.delete(end);
        signal.removeEventListener("abort", abort);
        this.#arrive(() => (error ? reject(error) : resolve()));
      };
      store.watchers.add(notice);
      cluster.watches.add(end);
      signal.addEventListener("abort", abort);
      notice();
    });
  };

  #now() {
    const { time } = this.world.clock;
    const instant = this.#instant;
    if (time !== instant.time) Object.assign(instant, { time, reads: 0 });
    if (++instant.reads > MOST_CLOCK_READS_IN_AN_INSTANT) {
      this.world.referee.violation("liveness", "a busy loop");
      throw new Error("a busy loop");
    }
    return time + this.skew;
  }

  #after(ms, callback) {
    const { counts } = this;
    let open = true;
    const close = () => {
      if (open) counts.openTimers--;
      open = false;
    };
    const fire = () => {
      if (this.#backlog) return void this.#backlog.timers.push(fire);
      if (!this.alive || !open) return;
      close();
      callback();
    };
    counts.timers++;
    counts.openTimers++;
    const cancel = this.world.clock.after(ms, fire);
    return () => (close(), cancel());
  }
}

module.exports = { Run };
