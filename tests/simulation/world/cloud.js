const { BAD_VERSION } = require("./images.js");
const { AGENT_TAINTS, LASTING_TAINT } = require("./objects.js");
const { providerFor, cloudError } = require("./provider.js");

/** Harms under which a machine's pods go on serving. */
const MILD_HARMS = ["pressure", "impaired"];

/** Machines in regions, and how they boot. A machine's `harm` says what the simulation has done to it. */
class Cloud {
  machines = new Map();
  /** Instances that someone has launched with a machine's tags. They run no kubelet. */
  copies = new Set();
  /** Zones without capacity, and whether a create there is refused `early` or `late`. */
  fullZones = new Map();
  made = 0;
  failedAt = -Infinity;

  /** @param {import("./index.js").World} world */
  constructor(world, traits) {
    this.world = world;
    this.cluster = world.cluster;
    this.kubelets = world.cluster.kubelets;
    this.traits = traits;
  }

  all() {
    return [...this.machines.values()];
  }

  /** The provider for one set of settings, as one process reaches it. */
  provider(settings, run) {
    return providerFor(this.world, settings, run);
  }

  harm(machine, harm) {
    const { name } = machine;
    Object.assign(machine, { harm, harmedAt: this.world.clock.now() });
    this.world.referee.onHarm(machine);
    if (harm === "impaired") return;
    if (harm === "pressure") return this.kubelets.setCondition(name, "DiskPressure", "True");
    if (harm === "notReady") return this.kubelets.setCondition(name, "Ready", "False");
    if (harm === "nodeDeleted") return this.cluster.nodes.remove(name);
    this.#powerOff(machine);
    if (harm === "stopped") Object.assign(machine, { state: "stopped", wasStopped: true });
    if (harm === "vanished") this.#forget(machine);
  }

  heal(machine) {
    if (!this.#exists(machine)) return;
    Object.assign(machine, { harm: undefined, harmedAt: this.world.clock.now(), state: "running" });
    this.world.referee.onHarm(machine);
    this.#boot(machine);
  }

  copy(machine) {
    const createdAt = this.world.clock.timestamp;
    this.copies.add({ ...machine, providerId: `${machine.providerId}-copy-${createdAt}`, createdAt, state: "running" });
  }

  create(request, settings, run) {
    const { world } = this;
    const full = this.fullZones.get(request.placement?.zone);
    if (settings.image === "refused") throw cloudError("no such image");
    if (full === "early") throw cloudError("the zone is full", "NoCapacity");
    const machine = {
      ...request,
      ...settings,
      run,
      pool: run.spec.name,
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
      if (!this.#exists(machine)) return machine.up.reject(cloudError("the machine was deleted"));
      machine.state = machine.harm ? "stopped" : "running";
      if (full) return machine.up.reject(cloudError("the zone is full", "NoCapacity"));
      if (fails) return machine.up.reject(cloudError("the machine failed to start"));
      machine.up.resolve();
      this.#boot(machine);
    });
    return machine;
  }

  restart(machine) {
    this.#powerOff(machine);
    if (machine.state === "stopped") machine.state = "running";
    if (machine.harm !== "broken") this.heal(machine);
  }

  delete(machine) {
    if (machine.state !== "deleting") {
      machine.state = "deleting";
      this.#powerOff(machine);
      machine.gone = this.world.clock.sleep(this.world.delay("delete")).then(() => this.#forget(machine));
    }
    return machine.gone;
  }

  // The machine sees an upgrade through by itself, and keeps its old kubelet if the new one fails.
  async upgrade(machine, version, run) {
    const answers = () => machine && this.kubelets.isReporting(machine.name);
    if (!answers()) throw cloudError("the machine does not answer");
    this.world.referee.onUpgrade(run, machine, version);
    machine.upgrading = run;
    await this.world.clock.sleep(this.world.delay("boot"));
    machine.upgrading = undefined;
    if (version === BAD_VERSION || !answers()) return "muster: failed";
    machine.version = version;
    this.cluster.nodes.patch(machine.name, { status: { nodeInfo: { kubeletVersion: `v${version}` } } });
    return "muster: succeeded";
  }

  #exists(machine) {
    return this.machines.get(machine.name) === machine && machine.state !== "deleting";
  }

  #forget(machine) {
    if (this.machines.get(machine.name) !== machine) return;
    this.machines.delete(machine.name);
    this.cluster.volumes.lose(machine.name);
  }

  #powerOff(machine) {
    machine.boots++;
    this.kubelets.stop(machine.name);
  }

  #boot(machine) {
    const { name, image, join, providerId, placement } = machine;
    if (image === "neverJoins" || machine.version === BAD_VERSION) return;
    const boot = ++machine.boots;
    const later = (delay, work) => this.world.later(delay, () => machine.boots === boot && work());
    later("boot", () => {
      if (!machine.registered && join.token && !this.cluster.acceptsToken(join.token)) return;
      machine.registered = true;
      if (machine.harm === "nodeDeleted") machine.harm = undefined;
      const imageTaint = image === "tainted" ? LASTING_TAINT : this.traits.imageTaint;
      this.kubelets.register({
        name,
        version: image === "wrongVersion" ? "1.32.0" : machine.version,
        labels: { ...join.labels, "topology.kubernetes.io/zone": placement?.zone },
        taints: [...join.taints, ...(imageTaint ? [{ key: imageTaint, effect: "NoSchedule" }] : [])],
        room: image === "tiny" ? 0 : this.traits.room,
        providerID: providerId,
      });
      if (image === "neverReady") return;
      later("ready", () => {
        machine.wasReady = true;
        const isFull = machine.harm === "pressure" || image === "pressured";
        this.kubelets.setCondition(name, "DiskPressure", isFull ? "True" : "False");
        if (machine.harm !== "notReady") this.kubelets.reportReady(name);
        later("agent", () => this.#liftStartupTaints(name));
      });
    });
  }

  #liftStartupTaints(name) {
    const taints = this.cluster.nodes.get(name)?.spec.taints ?? [];
    const kept = taints.filter(({ key }) => !AGENT_TAINTS.includes(key));
    if (kept.length < taints.length) this.cluster.nodes.patch(name, { spec: { taints: kept } });
  }
}

module.exports = { Cloud, MILD_HARMS };
