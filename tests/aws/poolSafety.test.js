// A pool on the real provider, moto and a real API server: what must cost no instance, and what must leak none.
const { STS } = require("@aws-sdk/client-sts");
const assert = require("node:assert/strict");
const { Nodes } = require("../../dist/kube/kinds");
const { guardSockets } = require("../clouds/socketGuard");
const { drivePool } = require("../pool/driver");
const { startControlPlane } = require("../support/controlPlane");
const { KEYS, REGION, startFakeEc2 } = require("./fakeEc2");

const statusOf = (ready) => ({
  nodeInfo: { kubeletVersion: "v1.34.3" },
  conditions: [{ type: "Ready", status: ready }],
});

describe("a pool on EC2", () => {
  let plane, ec2, pool, onBoot;

  before(async () => {
    [plane, ec2] = await Promise.all([startControlPlane(), startFakeEc2({ onBoot: (machine) => onBoot(machine) })]);
  });
  guardSockets(() => [plane.server, ec2.url, ec2.motoUrl]);
  beforeEach(() => {
    ec2.proxy.reset();
    logIn(KEYS.accessKeyId, KEYS.secretAccessKey);
    onBoot = ({ name }) => void plane.api.create(Nodes, { metadata: { name }, status: statusOf("True") });
    pool = drivePool();
  });
  after(() => Promise.all([plane?.stop(), ec2?.stop()]));

  function logIn(AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY) {
    Object.assign(process.env, { AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY });
  }

  async function logInElsewhere() {
    const sts = new STS({ endpoint: ec2.motoUrl, region: REGION, credentials: { ...KEYS }, defaultsMode: "standard" });
    const RoleArn = "arn:aws:iam::210987654321:role/other";
    const { Credentials } = await sts.assumeRole({ RoleArn, RoleSessionName: "test" }).finally(() => sts.destroy());
    logIn(Credentials.AccessKeyId, Credentials.SecretAccessKey);
  }

  function up(settings, more) {
    const machine = { aws: { ...ec2.settings, subnetIds: [ec2.subnets.a], ...settings } };
    return pool.up({
      kubeconfig: plane.kubeconfig,
      size: 1,
      version: "1.34.3",
      machine,
      join: { kubelet: {} },
      ...more,
    });
  }

  const idsOf = async (machine) => (await ec2.instancesOf(machine)).map(({ InstanceId }) => InstanceId);

  it("is not destroyed under another account while its instances are stopped", async () => {
    const [machine] = await up();
    const InstanceIds = await idsOf(machine);
    await ec2.api.stopInstances({ InstanceIds });
    await plane.api.patch(Nodes, { name: machine.name }, { status: statusOf("Unknown") }, "status");

    await logInElsewhere();
    await assert.rejects(pool.destroy(), /123456789012, but the credentials are for 210987654321/);
    ec2.proxy.fail("GetCallerIdentity", "InvalidAction");
    await assert.rejects(pool.destroy(), /123456789012, but the credentials are for an unknown account/);
    assert.deepEqual(await idsOf(machine), InstanceIds);

    ec2.proxy.reset();
    logIn(KEYS.accessKeyId, KEYS.secretAccessKey);
    await pool.destroy();
    assert.deepEqual(await idsOf(machine), []);
  });

  it("neither replaces a machine that was copied, nor deletes the copy", async () => {
    const [machine] = await up();
    const [{ Tags }] = await ec2.instancesOf(machine);
    const copy = await ec2.launch(Tags);
    assert.deepEqual(await up({}, { labels: { team: "web" } }), [machine]);
    await pool.destroy();
    assert.deepEqual(await idsOf(machine), [copy]);
  });

  it("refuses another subnet under allowReplace: false, but leaves a host that retires", async () => {
    const guarded = { rollout: { allowReplace: false } };
    const [machine] = await up({}, guarded);
    await assert.rejects(up({ subnetIds: [ec2.subnets.a2] }, guarded), /allowReplace/);
    const [id] = await idsOf(machine);

    const event = "<code>instance-retirement</code><description>The host is degraded</description>";
    ec2.proxy.instances.get(id).status = `<eventsSet><item>${event}</item></eventsSet>`;
    const [successor] = await up({}, guarded);
    assert.deepEqual([await idsOf(machine), (await idsOf(successor)).length], [[], 1]);
    assert.deepEqual(ec2.proxy.sent("RebootInstances"), []);
  });

  it("blames the cloud controller, without waiting for the time-out, when a new Node is deleted", async () => {
    let booted;
    onBoot = async ({ name }) => {
      booted = { name };
      await plane.api.create(Nodes, { metadata: { name }, status: statusOf("False") });
      await plane.api.delete(Nodes, { name });
    };
    await assert.rejects(up({}, { rollout: { joinTimeout: "1h" } }), /registered and was then deleted. A cloud contr/);
    assert.deepEqual(await idsOf(booted), []);
  });

  it("quotes the boot console, without the token, of a machine that does not join", async () => {
    let booted;
    onBoot = ({ name, userData }) => {
      const [token] = /\b[a-z0-9]{6}\.[a-z0-9]{16}\b/.exec(userData);
      booted = [...ec2.proxy.instances.values()].find((instance) => instance.name === name);
      booted.console = `joining with ${token}\r\ncurl: (6) Could not resolve host\r\n`;
    };
    const quoted = /joining with \[hidden\]\s+curl: \(6\) Could not resolve host/;
    await assert.rejects(up({}, { rollout: { joinTimeout: "10s" } }), quoted);
    assert.deepEqual(await idsOf(booted), []);
  });
});
