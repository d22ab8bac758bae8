/** Each of these images fails in its own way, and so does this version. */
const BAD_IMAGES = ["refused", "failsLate", "neverJoins", "neverReady", "wrongVersion"];
const BAD_VERSION = "1.34.99";

const isBad = ({ image, version }) => BAD_IMAGES.includes(image) || version === BAD_VERSION;
const cloudError = (message, code) => Object.assign(new Error(message), { code });

/** Machines in regions, and the kubelets on them. A machine's `harm` says what the simulation has done to it. */
class Cloud {
  machines = new Map();
  /** Zones without capacity, and whether a create there is refused `early` or `late`. */
  fullZones = new Map();
  made = 0;

  constructor(world, traits) {
    this.world = world;
    this.cluster = world.cluster;
    this.traits = traits;
  }

  all() {
    return [...this.machines.values()];
  }

  /** The provider for one set of settings, as one process reaches it. */
  provider({ image, region }, run) {
    const { zones, hosts, restarts, managed } = this.traits;
    const { referee } = this.world;
    const call = (what, work) => run.callCloud(what, work);
    const remove = (machine) => machine && (referee.onDelete(run, machine), this.#delete(machine));
    // Without an id, a machine can be found only as a list finds it.
    const find = ({ name, providerId }) => {
      const machine = this.machines.get(name);
      if (machine?.region !== region) return undefined;
      return (providerId ? machine.providerId === providerId : this.#isListed(machine)) ? machine : undefined;
    };
    const restart = (info) =>
      call(`restart ${info.name}`, () => {
        if (!find(info)) throw cloudError("no such machine");
        referee.onRestart(run, find(info));
        this.#restart(find(info));
      });
    return {
      describe: async () => ({
        template: { image },
        placements: zones.map((zone) => ({ zone })),
        names: hosts,
        defaultJoin: managed ? "managed" : "kubelet",
      }),
      list: () =>
        call("list", () =>
          this.all()
            .filter((machine) => machine.region === region && this.#isListed(machine))
            .map(infoOf),
        ),
      beginCreate: (request) =>
        call(`create ${request.name}`, () => {
          const machine = this.#adopt(request, region) ?? this.#create(request, { image, region }, run);
          return {
            name: machine.name,
            wait: () => call(`wait for ${machine.name}`, () => machine.up.promise.then(() => infoOf(machine))),
            cleanup: () => call(`clean up ${machine.name}`, () => remove(find(machine))),
          };
        }),
      delete: (info) => call(`delete ${info.name}`, () => remove(find(info))),
      restart: restarts ? restart : undefined,
      // The checks before a drain change nothing, and find no fault.
      run: (info, script) =>
        /^upgrade$|^undo$/m.test(script)
          ? call(`upgrade ${info.name}`, () => this.#upgrade(find(info), / version='?([\d.]+)/.exec(script)[1], run))
          : call(`check ${info.name}`, () => "muster: succeeded"),
    };
  }

  harm(machine, harm) {
    const { name } = machine;
    Object.assign(machine, { harm, harmedAt: this.world.clock.now() });
    if (harm === "pressure") return void this.cluster.setCondition(name, "DiskPressure", "True");
    if (harm === "nodeDeleted") return this.cluster.nodes.remove(name);
    this.#powerOff(machine);
    if (harm === "stopped") machine.state = "stopped";
    if (harm === "vanished") this.machines.delete(name);
  }

  heal(machine) {
    if (!this.#runs(machine)) return;
    Object.assign(machine, { harm: undefined, harmedAt: this.world.clock.now(), state: "running" });
    this.#startKubelet(machine);
  }

  #isListed(machine) {
    return this.world.clock.now() >= machine.listedAt;
  }

  #runs(machine) {
    return this.machines.get(machine.name) === machine && machine.state !== "deleting";
  }

  // As on EC2, names are not unique: only a list or the idempotency token finds the earlier machine.
  #adopt({ name, attempt }, region) {
    const machine = this.machines.get(name);
    return machine?.region === region && (machine.attempt === attempt || this.#isListed(machine)) ? machine : undefined;
  }

  #create(request, settings, run) {
    const { world } = this;
    const full = this.fullZones.get(request.placement?.zone);
    if (settings.image === "refused") throw cloudError("no such image");
    if (full === "early") throw cloudError("the zone is full", "NoCapacity");
    const machine = {
      ...request,
      ...settings,
      run,
      state: "creating",
      providerId: `sim://${settings.region}/${this.made++}`,
      createdAt: new Date(world.clock.now()).toISOString(),
      listedAt: world.clock.now() + world.delay("listLag"),
      up: Promise.withResolvers(),
      boots: 0,
    };
    machine.up.promise.catch(() => {});
    world.referee.onCreate(run, machine);
    this.machines.set(machine.name, machine);
    const fails = settings.image === "failsLate" || run.suffers("lateFailure");
    if (fails) this.failedAt = world.clock.now();
    if (full || fails) Object.assign(machine, { harm: full ? "full" : "failed", harmedAt: world.clock.now() });
    world.later("create", () => {
      if (!this.#runs(machine)) return machine.up.reject(cloudError("the machine was deleted"));
      machine.state = machine.harm ? "stopped" : "running";
      if (full) return machine.up.reject(cloudError("the zone is full", "NoCapacity"));
      if (fails) return machine.up.reject(cloudError("the machine failed to start"));
      machine.up.resolve();
      this.#startKubelet(machine);
    });
    return machine;
  }

  #startKubelet(machine) {
    const { name, image, join, providerId } = machine;
    if (image === "neverJoins" || machine.version === BAD_VERSION) return;
    const boot = ++machine.boots;
    const later = (delay, work) => this.world.later(delay, () => machine.boots === boot && work());
    later("boot", () => {
      if (!machine.registered && join.token && !this.cluster.acceptsToken(join.token)) return;
      machine.registered = true;
      if (machine.harm === "nodeDeleted") machine.harm = undefined;
      const version = image === "wrongVersion" ? "1.32.0" : machine.version;
      this.cluster.register({ name, version, labels: join.labels, taints: join.taints, providerID: providerId });
      if (image === "neverReady") return;
      later("ready", () => {
        machine.wasReady = true;
        this.cluster.setCondition(name, "DiskPressure", machine.harm === "pressure" ? "True" : "False");
        this.cluster.reportReady(name);
      });
    });
  }

  #powerOff(machine) {
    machine.boots++;
    this.cluster.fallSilent(machine.name);
  }

  #restart(machine) {
    this.#powerOff(machine);
    if (machine.state === "stopped") machine.state = "running";
    if (machine.harm !== "broken") this.heal(machine);
  }

  #delete(machine) {
    if (machine.state !== "deleting") {
      machine.state = "deleting";
      this.#powerOff(machine);
      machine.gone = this.world.clock.sleep(this.world.delay("delete")).then(() => {
        if (this.machines.get(machine.name) === machine) this.machines.delete(machine.name);
      });
    }
    return machine.gone;
  }

  // The machine sees an upgrade through by itself, and keeps its old kubelet if the new one fails.
  async #upgrade(machine, version, run) {
    if (!machine || !this.cluster.isReporting(machine.name)) throw cloudError("the machine does not answer");
    this.world.referee.onUpgrade(run, machine, version);
    machine.upgrading = run;
    await this.world.clock.sleep(this.world.delay("boot"));
    machine.upgrading = undefined;
    if (version === BAD_VERSION || !this.cluster.isReporting(machine.name)) return "muster: failed";
    machine.version = version;
    this.cluster.nodes.patch(machine.name, { status: { nodeInfo: { kubeletVersion: `v${version}` } } });
    return "muster: succeeded";
  }
}

function infoOf({ name, owner, revision, state, providerId, placement, createdAt }) {
  return { name, owner, revision, state, providerId, placement, createdAt };
}

module.exports = { Cloud, cloudError, isBad, BAD_IMAGES, BAD_VERSION };
