const assert = require("node:assert/strict");
const muster = require("pulumi-muster");
const { Nodes } = require("../../dist/kube/kinds");
const { newStack } = require("../support/engine");
const { startHosts } = require("../support/hosts");
const { startLocalCluster } = require("../support/localCluster");
const { startBootedCloud } = require("./bootedPool");
const { cloudlessEnvironment } = require("./socketGuard");

const BOOTABLE = {
  aws: require("../aws/bootable"),
  gcp: require("../gcp/bootable"),
  azure: require("../azure/bootable"),
};
const NAMES = Object.keys(BOOTABLE);

describe("cloud pools whose user data is booted on real hosts", () => {
  const clouds = {};
  let cluster, hosts, stack, first, second;

  before(async () => {
    cluster = await startLocalCluster();
    hosts = await startHosts(cluster);
    await Promise.all(NAMES.map(async (name) => (clouds[name] = await startBootedCloud(BOOTABLE[name], hosts))));
    stack = await newStack({ env: Object.assign(cloudlessEnvironment(), ...NAMES.map((name) => clouds[name].env)) });
  });

  after(async () => {
    for (const cloud of Object.values(clouds)) await cloud.stop();
    await hosts?.stop();
    await cluster?.stop();
    stack?.remove();
  });

  const nodes = async () => (await cluster.api.list(Nodes)).items;

  async function up(generation, version) {
    const pool = (name) =>
      new muster.NodePool(name, {
        kubeconfig: cluster.kubeconfig,
        size: 1,
        version,
        machine: clouds[name].machine(generation),
        join: name === "gcp" ? { kubelet: hosts.join } : { kubeadm: hosts.kubeadmJoin },
        kubelet: hosts.kubelet,
        rollout: { joinTimeout: "2m" },
      });
    const program = async () => Object.fromEntries(NAMES.map((name) => [name, pool(name).machines]));
    return Promise.race([stack.up(program), ...NAMES.map((name) => clouds[name].broken)]).catch(async (error) => {
      error.message += (await Promise.all(NAMES.map((name) => clouds[name].logs()))).join("\n");
      throw error;
    });
  }

  async function expectJoined(name, run, version) {
    const [machine, ...others] = run.outputs[name].value;
    assert.deepEqual([machine.version, others], [version, []]);
    const userData = await clouds[name].expectJoined(machine, await nodes());
    const [token] = /\b[a-z0-9]{6}\.[a-z0-9]{16}\b/.exec(userData);
    for (const text of [run.stdout, run.stderr, stack.stateText()]) assert.ok(!text.includes(token));
    return machine;
  }

  describe("after the first `pulumi up`", () => {
    before(async () => (first = await up(1, "1.33.4")));

    for (const name of NAMES) it(`${name}: the host has joined`, () => expectJoined(name, first, "1.33.4"));

    it("the state holds no cloud credential", async () => {
      const state = JSON.stringify(await stack.stack.exportStack());
      const secrets = NAMES.flatMap((name) => Object.entries(clouds[name].env)).filter(([key]) =>
        /SECRET|TOKEN/.test(key),
      );
      assert.equal(secrets.length, NAMES.length);
      for (const [key, value] of secrets) assert.ok(!state.includes(value), key);
    });
  });

  describe("after `pulumi up` with another image and version", () => {
    before(async () => (second = await up(2, "1.34.3")));

    for (const name of NAMES) {
      it(`${name}: a new host has joined, and then the old one has gone`, async () => {
        const [old] = first.outputs[name].value;
        const machine = await expectJoined(name, second, "1.34.3");
        assert.notEqual(machine.revision, old.revision);
        assert.deepEqual(clouds[name].events, [`boot ${old.name}`, `boot ${machine.name}`, `delete ${old.name}`]);
        assert.ok(!(await nodes()).some(({ metadata }) => metadata.name === old.nodeName));
      });
    }
  });

  describe("after `pulumi destroy`", () => {
    before(() => stack.destroy());

    it("no machine or Node is left", async () => {
      assert.deepEqual(await Promise.all([nodes(), ...NAMES.map((name) => clouds[name].names())]), [[], [], [], []]);
    });
  });
});
