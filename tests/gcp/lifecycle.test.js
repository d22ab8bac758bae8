const assert = require("node:assert/strict");
const { checkProvider, sampleRequest } = require("pulumi-muster/testing");
const { eventually } = require("../support/eventually.js");
const { PROJECT, ZONES, create, signal, useFakeCompute } = require("./harness.js");

const [ZONE_A, ZONE_B] = ZONES;
const inZone = (zone) => ({ zone, size: "e2-standard-2", spot: false });
const unlisted = ({ name, owner, revision, placement }) => ({ name, owner, revision, placement, state: "unknown" });

describe("gcp: the life of a machine", () => {
  const harness = useFakeCompute();
  let fake, provider;
  beforeEach(() => ([fake, provider] = [harness.fake, harness.provider()]));

  it("passes the conformance suite", async () => {
    const report = await checkProvider({
      provider: () => harness.provider({ labels: { team: "shop" } }),
      failNextCreate: () => fake.failNextLate(),
      async copyMachine({ name }) {
        const original = fake.project.find(name);
        const copy = fake.project.copy(original, { zone: original.zone.replace(ZONE_A, ZONE_B) });
        return () => fake.project.instances.includes(copy) && (fake.project.remove(copy), true);
      },
      announce({ name }) {
        const instance = fake.project.find(name);
        instance.resourceStatus = { upcomingMaintenance: { windowStartTime: "2031-04-01T00:00:00Z" } };
        instance.scheduling.onHostMaintenance = "TERMINATE";
        return "maintenance";
      },
      machines: 5,
    });
    assert.deepEqual(report.skipped, []);
    assert.deepEqual(fake.names(), []);
    assert.deepEqual(fake.project.leakedDisks, []);
  });

  describe("create", () => {
    it("reports the machine as Kubernetes will know it", async () => {
      const request = sampleRequest({ placement: inZone(ZONE_B) });
      const machine = await create(harness.provider({ publicIp: true }), request);
      const [{ id, networkInterfaces }] = fake.project.instances;
      assert.deepEqual(machine, {
        ...unlisted(request),
        state: "running",
        providerId: `gce://${PROJECT}/${ZONE_B}/${request.name}`,
        addresses: [networkInterfaces[0].networkIP, networkInterfaces[0].accessConfigs[0].natIP],
        createdAt: "2026-03-01T12:00:00.000Z",
        instanceId: id,
      });
    });

    it("sends the same request ID again when the answer is lost", async () => {
      fake.intercept("instances.insert", async (proceed, response) => void (await proceed(), response.destroy()));
      const machine = await create(provider, sampleRequest());
      const [first, second] = fake.callsOf("instances.insert").map(({ parameters }) => parameters.requestId);
      assert.equal(first, second);
      assert.deepEqual(fake.names(), [machine.name]);
    });

    it("adopts a machine begun in another zone, instead of making its twin", async () => {
      const request = sampleRequest({ placement: inZone(ZONE_A) });
      await create(provider, request);
      const adopted = await create(provider, { ...request, attempt: "other", placement: inZone(ZONE_B) });
      assert.equal(adopted.placement.zone, ZONE_A);
      assert.equal(fake.names().length, 1);
    });

    it("adopts a machine that neither a list nor a read showed, when the name is refused", async () => {
      const request = sampleRequest({ placement: inZone(ZONE_A) });
      const first = await create(provider, request);
      fake.unlisted.add(request.name);
      fake.refuse("instances.get", { status: 404, reason: "notFound" });
      assert.deepEqual(await create(provider, { ...request, attempt: "other" }), first);
      assert.equal(fake.callsOf("instances.insert").length, 2);
    });

    it("learns why an adopted machine failed", async () => {
      const request = sampleRequest();
      const release = fake.project.hold();
      fake.failNextLate("QUOTA_EXCEEDED", "Quota 'CPUS' exceeded.", 403);
      await provider.beginCreate(request, signal);
      const adopted = await harness.provider().beginCreate(request, signal);
      release();
      await assert.rejects(adopted.wait(signal), { code: "QuotaExceeded" });
    });

    it("makes the machine anew when its attempt is repeated after it has gone", async () => {
      const request = sampleRequest();
      const first = await create(provider, request);
      fake.project.remove(fake.project.find(request.name));
      assert.notEqual((await create(provider, request)).instanceId, first.instanceId);
    });

    for (const retry of ["wait", "beginCreate"]) {
      it(`gets past a throttled operation when ${retry} is called again`, async () => {
        const request = sampleRequest();
        fake.failNextLate("RESOURCE_OPERATION_RATE_EXCEEDED", "Too frequent operations from the source.", 403);
        const promise = await provider.beginCreate(request, signal);
        await assert.rejects(promise.wait(signal), { code: "Throttled" });
        const machine = await (retry === "wait" ? promise.wait(signal) : create(provider, request));
        assert.deepEqual(fake.names(), [machine.name]);
      });
    }

    it("reads the instance when its operation has expired", async () => {
      fake.refuse("zoneOperations.wait", { status: 404, reason: "notFound" });
      assert.equal((await create(provider, sampleRequest())).state, "running");
    });

    it("comes to an on-demand machine only after every spot placement", async () => {
      provider = harness.provider({ spot: true, machineTypes: ["c4-standard-4", "n2-standard-4"] });
      fake.project.hasCapacity = ({ spot }) => !spot;
      const { placements } = await provider.describe(signal);
      const request = sampleRequest();
      let machine;
      for (const [index, placement] of placements.entries()) {
        let promise;
        try {
          promise = await provider.beginCreate({ ...request, placement, attempt: `try-${index}` }, signal);
          machine = await promise.wait(signal);
          break;
        } catch (error) {
          assert.equal(error.code, "NoCapacity");
          await promise?.cleanup(signal);
        }
      }
      assert.deepEqual(machine.placement, { zone: ZONE_B, size: "c4-standard-4", spot: false });
      assert.equal(fake.callsOf("instances.insert").length, 6);
      assert.deepEqual(fake.names(), [request.name]);
    });

    it("counts a spot machine that was taken back at once as a lack of capacity", async () => {
      const promise = await harness.provider({ spot: true }).beginCreate(sampleRequest(), signal);
      await fake.project.ending(fake.project.operations[0]);
      fake.project.remove(fake.project.instances[0]);
      await assert.rejects(promise.wait(signal), { code: "NoCapacity", message: /preempted/ });
    });

    it("leaves a later machine of the same name alone in a late cleanup", async () => {
      const request = sampleRequest();
      fake.failNextLate();
      const failed = await provider.beginCreate(request, signal);
      await assert.rejects(failed.wait(signal));
      await create(provider, { ...request, attempt: "next" });
      await failed.cleanup(signal);
      assert.deepEqual(fake.names(), [request.name]);
    });

    it("stops waiting as soon as the run is stopped", async () => {
      const promise = await provider.beginCreate(sampleRequest(), signal);
      const stopping = new AbortController();
      const reason = new Error("the run was stopped");
      fake.intercept("zoneOperations.wait", () => new Promise(() => stopping.abort(reason)));
      await assert.rejects(promise.wait(stopping.signal), (error) => error === reason);
    });
  });

  describe("list", () => {
    it("shows machines of other zones and sizes, twins too, but no copy of one", async () => {
      const request = sampleRequest({ placement: { zone: "us-central1-a", size: "n2-standard-8", spot: true } });
      await create(provider, request);
      fake.unlisted.add(request.name);
      await create(provider, { ...request, attempt: "other", placement: inZone(ZONE_A) });
      fake.unlisted.clear();
      fake.project.instances.push({ ...fake.project.instances[0], name: "copy", id: fake.project.newId() });
      const placements = (await provider.list(request.owner, signal)).map(({ placement }) => placement);
      assert.deepEqual(placements, [request.placement, inZone(ZONE_A)]);
    });

    it("knows every published status, and keeps TERMINATED machines", async () => {
      const { owner } = await create(provider, sampleRequest());
      const states = {};
      for (const status of fake.definition.document.schemas.Instance.properties.status.enum) {
        fake.project.instances[0].status = status;
        const [{ state, stopping }] = await provider.list(owner, signal);
        (states[stopping ? "stopping" : state] ??= []).push(status);
      }
      assert.deepEqual(states, {
        creating: ["PENDING", "PROVISIONING", "STAGING"],
        running: ["RUNNING"],
        stopping: ["STOPPING", "SUSPENDING"],
        stopped: ["DEPROVISIONING", "STOPPED", "SUSPENDED", "TERMINATED"],
        unknown: ["REPAIRING"],
      });
    });

    it("fails rather than leave out the machines of a silent zone", async () => {
      const { owner } = await create(provider, sampleRequest());
      fake.silentZone = ZONE_A;
      await assert.rejects(provider.list(owner, signal), { code: "Unavailable", message: /zones\/europe-west4-a/ });
    });
  });

  describe("delete", () => {
    it("fails for a machine that has lost its labels", async () => {
      const machine = await create(provider, sampleRequest());
      fake.project.instances[0].labels = {};
      await assert.rejects(provider.delete(machine, signal), /no longer has this pool's muster- tags/);
      assert.deepEqual(fake.names(), [machine.name]);
    });

    it("removes a stopped machine, though its image is gone", async () => {
      const { owner } = await create(provider, sampleRequest());
      fake.project.instances[0].status = "TERMINATED";
      provider = harness.provider({ image: "withdrawn" });
      await provider.delete((await provider.list(owner, signal))[0], signal);
      assert.deepEqual(fake.names(), []);
    });

    it("joins a delete that is under way", async () => {
      const machine = await create(provider, sampleRequest());
      const release = fake.project.hold();
      const first = provider.delete(machine, signal);
      await eventually("it is stopping", () => fake.project.instances[0].status === "STOPPING");
      fake.intercept("zoneOperations.list", (proceed) => proceed());
      fake.intercept("zoneOperations.list", (lastPage) => lastPage().then(structuredClone).finally(release));
      await Promise.all([first, provider.delete(machine, signal)]);
      assert.equal(fake.callsOf("instances.delete").length, 1);
      assert.deepEqual(fake.names(), []);
    });

    for (const how of ["delete", "cleanup"]) {
      it(`waits in ${how} for an insert whose instance does not show yet`, async () => {
        const request = sampleRequest({ placement: inZone(ZONE_A) });
        const release = fake.project.hold();
        const promise = await provider.beginCreate(request, signal);
        const hidden = fake.project.instances.pop();
        fake.intercept("zoneOperations.wait", (proceed) => (fake.project.instances.push(hidden), release(), proceed()));
        await (how === "delete" ? provider.delete(unlisted(request), signal) : promise.cleanup(signal));
        assert.equal(fake.callsOf("instances.delete").length, 1);
        assert.deepEqual(fake.names(), []);
      });
    }

    it("finds a machine of which it is told no zone", async () => {
      const request = sampleRequest();
      await create(provider, { ...request, placement: inZone(ZONE_B) });
      await provider.delete(unlisted(request), signal);
      assert.deepEqual(fake.names(), []);
    });

    it("accepts that the machine went during the operation", async () => {
      const machine = await create(provider, sampleRequest());
      const preempt = () => fake.project.remove(fake.project.instances[0]);
      fake.intercept("instances.delete", (proceed) => proceed().finally(preempt));
      await provider.delete(machine, signal);
      assert.equal(fake.project.operations.at(-1).httpErrorStatusCode, 404);
    });

    it("leaves alone a later instance of the same name", async () => {
      const request = sampleRequest();
      const earlier = await create(provider, request);
      await provider.delete(earlier, signal);
      await create(provider, { ...request, attempt: "next" });
      await provider.delete(earlier, signal);
      assert.deepEqual(fake.names(), [request.name]);
    });

    it("does not call a machine gone that is protected, or whose project is not found", async () => {
      const machine = await create(provider, sampleRequest());
      await assert.rejects(harness.provider({ project: "other" }).delete(machine, signal), /'projects\/other'/);
      fake.project.instances[0].deletionProtection = true;
      await assert.rejects(provider.delete(machine, signal), /Cannot delete .* protected/);
    });
  });
});
