const { FakeClock } = require("./clock.js");
const { Cloud } = require("./cloud.js");
const { Cluster } = require("./cluster.js");
const { Random } = require("./random.js");
const { Referee } = require("./referee.js");
const { Stack } = require("./stack.js");

/** The least and the most that each thing takes, in milliseconds. */
const DELAYS = {
  api: [1, 20],
  watch: [1, 50],
  cloud: [5, 200],
  listLag: [0, 0],
  create: [200, 2000],
  boot: [200, 3000],
  ready: [10, 1000],
  delete: [100, 2000],
  notice: [3000, 10_000],
  podStart: [100, 1000],
  podStop: [100, 1000],
};

/** A cloud, a cluster and a stack on one fake clock, where all chance comes from the seed. */
class World {
  /** How often each kind of fault and outcome has come up. */
  seen = new Map();

  constructor(seed, { delays, traits, tamper, print } = {}) {
    this.random = new Random(seed);
    this.clock = new FakeClock();
    this.delays = { ...DELAYS, ...delays };
    this.trace = print && ((line) => print(`${(this.clock.elapsed / 1000).toFixed(3).padStart(9)} ${line}`));
    this.cluster = new Cluster(this);
    this.cloud = new Cloud(this, { zones: ["a"], ...traits });
    this.referee = new Referee(this);
    this.stack = new Stack(this, tamper);
  }

  delay(name) {
    return this.random.between(...this.delays[name]);
  }

  later(name, callback) {
    this.clock.after(this.delay(name), callback);
  }

  note(what, detail) {
    this.seen.set(what, (this.seen.get(what) ?? 0) + 1);
    this.trace?.(detail ? `${what}: ${detail}` : what);
  }

  /** Plays a story to its end, and rejects at the first broken rule. */
  play(story) {
    return this.clock.drive(Promise.race([this.referee.fouled, story(this)])).finally(() => {
      // Node keeps a combined signal that still has listeners, and with it this whole world, until it aborts.
      this.trace = undefined;
      for (const run of this.stack.runs) {
        run.kill();
        run.controller.abort(new Error("the story is over"));
      }
    });
  }
}

module.exports = { World };
