// A pool on a fake cloud whose machines are real: each boots the user data that the fake received, on a local host.
const assert = require("node:assert/strict");

/** `bootable` is a cloud's bootable.js, and `hosts` comes from tests/support/hosts.js. */
async function startBootedCloud(bootable, hosts) {
  const boots = new Map();
  const events = [];
  const failure = Promise.withResolvers();
  const cloud = await bootable.start({
    onBoot({ name, userData, metaData }) {
      events.push(`boot ${name}`);
      const booting = hosts.boot({ name, userData, metaData }).then((host) => ({ host, userData }));
      boots.set(name, booting);
      booting.catch(failure.reject);
    },
    async onDelete({ name }) {
      events.push(`delete ${name}`);
      await Promise.allSettled([boots.get(name)]);
      await hosts.remove(name).catch(failure.reject);
    },
  });
  failure.promise.catch(() => {});
  return {
    ...cloud,
    /** `boot <name>` and `delete <name>`, in order. */
    events,
    /** Rejects when a host cannot be booted or removed, which a fake has no way to report. */
    broken: failure.promise,

    /** Checks that the cloud has this one machine, and that its host is the Node. Resolves to the user data. */
    async expectJoined(machine, nodes) {
      assert.deepEqual(await cloud.names(), [machine.name]);
      const { host, userData } = await boots.get(machine.name);
      const { spec, status } = nodes.find(({ metadata }) => metadata.name === machine.nodeName);
      assert.match(spec.providerID, /^(aws|gce|azure):\/\//);
      assert.equal(spec.providerID, machine.providerId);
      assert.equal(status.conditions.find(({ type }) => type === "Ready").status, "True");
      assert.equal(status.addresses.find(({ type }) => type === "InternalIP").address, host.address);
      assert.equal(status.nodeInfo.kubeletVersion, `v${machine.version}`);
      return userData;
    },

    async logs() {
      const logsOf = async (name) => `--- ${name}\n${await (await boots.get(name)).host.logs()}`;
      return (await Promise.all((await cloud.names()).map((name) => logsOf(name).catch(String)))).join("\n");
    },
  };
}

module.exports = { startBootedCloud };
