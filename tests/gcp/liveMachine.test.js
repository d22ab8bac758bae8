const assert = require("node:assert/strict");
const { sampleRequest } = require("pulumi-muster/testing");
const { PROJECT, create, signal, useFakeCompute } = require("./harness.js");

const HEALTHY = { status: "healthy" };
const NOT_READY = { status: "unhealthy", reason: "NotReady" };

describe("gcp: a live machine", () => {
  const harness = useFakeCompute();
  let fake, provider, machine, instance;
  beforeEach(async () => {
    [fake, provider] = [harness.fake, harness.provider({ labels: { team: "shop", tier: "web" } })];
    machine = await create(provider, sampleRequest());
    [instance] = fake.project.instances;
  });
  async function healthWith(ofNode) {
    const [listed = machine] = await provider.list(machine.owner, signal);
    return provider.onHealthCheck({ machine: listed, signal }, async () => ofNode);
  }
  const labels = () => Object.fromEntries(Object.entries(instance.labels).filter(([key]) => !/^muster-/.test(key)));

  it("is in the scope of its project", async () => {
    assert.deepEqual([(await provider.describe(signal)).scope, await provider.scope(signal)], [PROJECT, PROJECT]);
  });

  it("shows the end of its console, without a token", async () => {
    fake.project.consoles[instance.id] = `${"x".repeat(100_000)}\r\njoin abcdef.0123456789abcdef\r\nfailed\r\n`;
    assert.match(await provider.console(machine.name, signal), /\njoin \[hidden\]\nfailed$/);
    assert.equal(await provider.console("absent", signal), "");
  });

  it("is told from its copies, also when it is from before instances had a description", async () => {
    delete instance.description;
    const zone = instance.zone.replace(/-a$/, "-b");
    fake.project.copy(instance, { name: "similar" });
    fake.project.copy(instance, { zone, sourceMachineImage: "global/machineImages/backup" });
    assert.deepEqual(await provider.list(machine.owner, signal), [machine]);
  });

  it("goes alone when a delete gives its providerId, although its name is in another zone too", async () => {
    delete instance.description;
    const twin = fake.project.copy(instance, { zone: instance.zone.replace(/-a$/, "-b") });
    const { name, owner, providerId } = machine;
    await provider.delete({ name, owner, providerId }, signal);
    assert.deepEqual(fake.project.instances, [twin]);
  });

  describe("labels", () => {
    it("are added, changed and removed, and other people's stay", async () => {
      fake.project.relabel(instance, { ...instance.labels, "goog-agent": "on" });
      const stack = { "gcp:defaultLabels": '{"env":"prod","team":"all"}' };
      await harness.provider({ labels: { team: "pay", größe: 3 } }, stack).update(machine, signal);
      assert.deepEqual(labels(), { "goog-agent": "on", env: "prod", team: "pay", größe: "3" });
      assert.deepEqual(await provider.list(machine.owner, signal), [machine]);
    });

    it("are not written when they are right, or the machine is gone", async () => {
      await provider.update(machine, signal);
      fake.project.remove(instance);
      await harness.provider().update(machine, signal);
      assert.deepEqual(fake.callsOf("instances.setLabels"), []);
    });

    it("keep one that someone sets at the same moment", async () => {
      fake.intercept("instances.setLabels", (proceed) => {
        fake.project.relabel(instance, { ...instance.labels, audit: "yes" });
        return proceed();
      });
      await harness.provider({ labels: { team: "pay" } }).update(machine, signal);
      assert.deepEqual(labels(), { audit: "yes", team: "pay" });
    });

    it("fit an instance at the most that the settings accept", async () => {
      const many = (count) => ({ labels: Object.fromEntries(Array.from({ length: count }, (_, i) => [`k${i}`, "v"])) });
      await harness.provider(many(54)).update(machine, signal);
      assert.equal(Object.keys(instance.labels).length, 64);
      assert.throws(() => harness.settings(many(55)), /labels: expected at most 54/);
    });
  });

  describe("health", () => {
    it("is the Node's while the instance runs, and when the cloud does not have it", async () => {
      assert.deepEqual([await healthWith(HEALTHY), await healthWith(NOT_READY)], [HEALTHY, NOT_READY]);
      fake.project.remove(instance);
      assert.deepEqual([await healthWith(HEALTHY), await healthWith(NOT_READY)], [HEALTHY, NOT_READY]);
    });

    it("takes no call of its own for a machine that is well", async () => {
      fake.calls.length = 0;
      await healthWith(HEALTHY);
      assert.deepEqual(fake.callsOf("instances.get"), []);
    });

    it("is bad once the instance has stopped, before the Node shows it", async () => {
      Object.assign(instance, { status: "TERMINATED", statusMessage: "Stopped by a user" });
      assert.deepEqual(await healthWith(HEALTHY), {
        status: "unhealthy",
        reason: "InstanceStopped",
        message: "the instance is TERMINATED: Stopped by a user",
      });
      Object.assign(instance, { status: "STOPPING", scheduling: { provisioningModel: "SPOT" } });
      assert.equal((await healthWith(HEALTHY)).reason, "SpotInstanceStopped");
    });

    it("gives Google's own repair as long as the Node is given", async () => {
      instance.status = "REPAIRING";
      const explained = { reason: "InstanceRepairing", message: "the instance is REPAIRING" };
      assert.deepEqual(await healthWith({ status: "unknown" }), { status: "unknown", ...explained });
      assert.deepEqual(await healthWith(NOT_READY), { status: "unhealthy", ...explained });
    });

    it("is unknown when the cloud does not answer", async () => {
      fake.refuse("instances.get", { status: 403, reason: "rateLimitExceeded" });
      assert.equal((await healthWith(NOT_READY)).status, "unknown");
    });

    it("asks for a replacement before maintenance that cannot migrate the machine", async () => {
      const drift = async () => {
        const [listed] = await provider.list(machine.owner, signal);
        return harness.provider().drifted(JSON.parse(JSON.stringify(listed)));
      };
      instance.resourceStatus = { upcomingMaintenance: { type: "SCHEDULED", windowStartTime: "2026-04-01T00:00:00Z" } };
      assert.equal(await drift(), undefined);
      instance.scheduling.onHostMaintenance = "TERMINATE";
      assert.match(await drift(), /maintenance will stop it from 2026-04-01/);
    });
  });

  describe("restart", () => {
    for (const [status, verb] of Object.entries({ RUNNING: "reset", TERMINATED: "start", SUSPENDED: "resume" })) {
      it(`is a ${verb} for an instance that is ${status}`, async () => {
        instance.status = status;
        await provider.restart(machine, signal);
        const last = fake.project.operations.at(-1);
        assert.deepEqual([last.operationType, last.status, instance.status], [verb, "DONE", "RUNNING"]);
      });
    }

    it("lets an instance finish stopping", async () => {
      instance.status = "STOPPING";
      fake.intercept("instances.get", async (proceed) => {
        const answer = { ...(await proceed()) };
        instance.status = "TERMINATED";
        return answer;
      });
      await provider.restart(machine, signal);
      assert.equal(instance.status, "RUNNING");
    });

    it("fails for an instance under repair, or gone", async () => {
      instance.status = "REPAIRING";
      await assert.rejects(provider.restart(machine, signal), /Cannot restart .*REPAIRING/);
      fake.project.remove(instance);
      await assert.rejects(provider.restart(machine, signal), /the instance is gone/);
    });
  });
});
