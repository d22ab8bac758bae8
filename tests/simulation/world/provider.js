const HOME_ACCOUNT = "account-1";

const cloudError = (message, code = undefined) => Object.assign(new Error(message), { code });

/** @typedef {import("../product.js").MachineInfo & { drifted?: boolean, subnet?: string }} ListedMachine */

/** @returns {ListedMachine} */
function infoOf({ name, owner, revision, state, providerId, placement, createdAt, drifted, subnet }) {
  return { name, owner, revision, state, providerId, placement, createdAt, drifted, subnet };
}

/**
 * The cloud's API. Its account comes from the process's environment, and its region from the settings.
 * @param {import("./index.js").World} world
 * @param {{ image: string, region: string, subnet: string }} settings
 * @param {import("./run.js").Run} run
 * @returns {import("../product.js").MachineProvider}
 */
function providerFor({ cloud, referee, clock }, { image, region, subnet }, run) {
  const { zones, hosts, restarts, managed, scoped, checksHealth } = cloud.traits;
  const { account } = run;
  const call = (what, work) => run.callCloud(what, work);
  const isHere = (machine) => machine?.region === region && machine.account === account;
  const isListed = (machine) => clock.now() >= machine.listedAt;
  // Without an id, a machine can be found only as a list finds it.
  const find = ({ name, providerId }) => {
    const machine = cloud.machines.get(name);
    return isHere(machine) && (providerId ? machine.providerId === providerId : isListed(machine))
      ? machine
      : undefined;
  };
  // As on EC2, names are not unique: only a list or the idempotency token finds the earlier machine.
  const adopt = ({ name, attempt }) => {
    const machine = cloud.machines.get(name);
    return isHere(machine) && (machine.attempt === attempt || isListed(machine)) ? machine : undefined;
  };
  const remove = (info) => {
    for (const copy of cloud.copies) if (isHere(copy) && copy.providerId === info.providerId) cloud.copies.delete(copy);
    const machine = find(info);
    return machine && (referee.onDelete(run, machine), cloud.delete(machine));
  };
  const list = (owner) => {
    const all = [...cloud.copies, ...cloud.machines.values()];
    const shown = all.filter((machine) => machine.owner === owner && isHere(machine) && isListed(machine)).map(infoOf);
    return run.lists === "empty" ? [] : run.lists === "twice" ? [...shown, ...shown] : shown;
  };
  const restart = (info) => {
    if (!find(info)) throw cloudError("no such machine");
    referee.onRestart(run, find(info));
    cloud.restart(find(info));
  };
  /** @type {import("../product.js").MachineProvider["onHealthCheck"]} */
  const onHealthCheck = async ({ machine }, next) => {
    const found = find({ providerId: undefined, ...machine });
    if (found?.image === "checkThrows") throw cloudError("connect ECONNREFUSED");
    return found?.harm === "impaired" ? { status: "unhealthy", reason: "Impaired" } : next();
  };
  const upgrade = (info, script) => {
    const machine = find({ providerId: undefined, ...info });
    const order = cloud.upgrade(machine, / version='?([\d.]+)/.exec(script)[1], run);
    if (machine) machine.lastOrder = order.catch(() => {});
    return order;
  };
  // A machine takes one order at a time.
  const check = async (info) => {
    await find({ providerId: undefined, ...info })?.lastOrder;
    return "muster: succeeded";
  };

  return {
    describe: async () => ({
      template: { image },
      placements: zones.map((zone) => ({ zone })),
      names: hosts,
      defaultJoin: managed ? "managed" : "kubelet",
      scope: scoped ? account : undefined,
    }),
    list: (owner) => call("list", () => list(owner)),
    beginCreate: (request) =>
      call(`create ${request.name} ${image} ${region} ${request.placement?.zone}`, () => {
        const machine = adopt(request) ?? cloud.create(request, { image, region, subnet, account }, run);
        return {
          name: machine.name,
          wait: () => call(`wait for ${machine.name}`, () => machine.up.promise.then(() => infoOf(machine))),
          cleanup: () => call(`clean up ${machine.name}`, () => remove(machine)),
        };
      }),
    delete: (info) => call(`delete ${info.name} ${info.providerId}`, () => remove(info)),
    restart: restarts ? (info) => call(`restart ${info.name}`, () => restart(info)) : undefined,
    // The checks before a drain change nothing, and find no fault.
    run: (info, script) =>
      /^upgrade$|^undo$/m.test(script)
        ? call(`upgrade ${info.name}`, () => upgrade(info, script))
        : call(`check ${info.name}`, () => check(info)),
    onHealthCheck: checksHealth ? onHealthCheck : undefined,
    // These two send no request, so they know only what the list showed.
    drifted: (/** @type {ListedMachine} */ info) => (info.drifted ? "its host is being retired" : undefined),
    outdated: (/** @type {ListedMachine} */ info) =>
      info.subnet && info.subnet !== subnet ? "its subnet is no longer in the settings" : undefined,
  };
}

module.exports = { cloudError, HOME_ACCOUNT, providerFor };
