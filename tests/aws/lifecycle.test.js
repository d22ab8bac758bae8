const assert = require("node:assert/strict");
const { inspect } = require("node:util");
const { checkProvider, sampleRequest } = require("pulumi-muster/testing");
const { eventually } = require("../support/eventually");
const { KEYS, useFakeEc2 } = require("./fakeEc2");

const signal = new AbortController().signal;
const create = async (provider, request = sampleRequest()) =>
  (await provider.beginCreate(request, signal)).wait(signal);
const idOf = (machine) => machine.providerId.split("/").at(-1);
const withNewToken = (request) => ({ ...request, join: sampleRequest().join });

describe("the aws provider, against moto", () => {
  const ec2 = useFakeEc2();

  it("passes the conformance suite with lag, slow states and small pages", async () => {
    Object.assign(ec2.proxy, { lagMs: 100, pendingMs: 30, stoppingMs: 30, pageSize: 2 });
    const { skipped } = await checkProvider({
      provider: () => ec2.provider(),
      failNextCreate: () => ec2.proxy.failLate(),
      async copyMachine(machine) {
        const id = await ec2.launch((await ec2.instancesOf(machine))[0].Tags);
        return async () => (await ec2.instancesOf(machine)).some(({ InstanceId }) => InstanceId === id);
      },
      machines: 5,
      listLagMs: 110,
    });
    assert.deepEqual(skipped, []);
  });

  describe("while no list shows a new instance", () => {
    /** Begins a machine that stays invisible until EC2 has been asked `action` once more. */
    async function beginHidden(request, provider = ec2.provider()) {
      ec2.proxy.lagMs = Infinity;
      const promise = await provider.beginCreate(request, signal);
      const instance = [...ec2.proxy.instances.values()].at(-1);
      ec2.proxy.reset();
      const showAfter = async (action, times) => {
        await eventually(`${action} is sent`, () => ec2.proxy.sent(action).length >= times);
        Object.assign(instance, { visibleAt: 0, runningAt: 0 });
      };
      return { promise, instance, showAfter };
    }

    it("adopts it after a crash, by its client token", async () => {
      for (const retry of [(request) => request, withNewToken]) {
        const request = sampleRequest();
        const { instance, showAfter } = await beginHidden(request);
        const [machine] = await Promise.all([
          create(ec2.provider(), retry(request)),
          showAfter("DescribeInstances", 3),
        ]);
        assert.equal(idOf(machine), instance.id);
        assert.equal(ec2.proxy.sent("RunInstances").length, 1);
        assert.equal((await ec2.instancesOf(request)).length, 1);
      }
    });

    it("does not take NotFound for gone", async () => {
      const request = sampleRequest();
      const { promise, showAfter } = await beginHidden(request);
      await Promise.all([promise.cleanup(signal), showAfter("TerminateInstances", 2)]);
      assert.deepEqual(await ec2.instancesOf(request), []);
    });

    it("deletes it by name, from memory or by looking for a while", async () => {
      const provider = ec2.provider();
      for (const deleter of [provider, ec2.provider({}, { timing: { searchMs: 60_000 } })]) {
        const request = sampleRequest();
        const { showAfter } = await beginHidden(request, provider);
        const action = deleter === provider ? "TerminateInstances" : "DescribeInstances";
        await Promise.all([deleter.delete({ ...request, state: "unknown" }, signal), showAfter(action, 2)]);
        assert.deepEqual(await ec2.instancesOf(request), []);
      }
    });

    it("gives up on one that never shows", async () => {
      const { promise } = await beginHidden(sampleRequest(), ec2.provider({}, { timing: { consistencyMs: 50 } }));
      await assert.rejects(promise.wait(signal), /EC2 accepted it, but does not show it/);
    });
  });

  it("launches once when the answer is lost", async () => {
    const request = sampleRequest();
    ec2.proxy.fail("RunInstances", "hangUp", { times: 1 });
    await create(ec2.provider(), request);
    assert.equal(ec2.proxy.sent("RunInstances").length, 2);
    assert.equal((await ec2.instancesOf(request)).length, 1);
  });

  it("launches anew when an attempt's instance has died", async () => {
    const request = sampleRequest();
    const ids = new Set();
    for (const again of [request, request, withNewToken(request)]) {
      const machine = await create(ec2.provider(), again);
      ids.add(idOf(machine));
      await ec2.provider().delete(machine, signal);
    }
    assert.equal(ids.size, 3);
  });

  it("waits out a dying instance of the same name", async () => {
    const request = sampleRequest();
    const old = await create(ec2.provider(), request);
    ec2.proxy.instances.get(idOf(old)).state = "shutting-down";
    ec2.proxy.stoppingMs = 200;
    assert.equal((await ec2.provider().list(request.owner, signal))[0].state, "deleting");
    const machine = await create(ec2.provider(), { ...request, attempt: "second" });
    assert.notEqual(machine.providerId, old.providerId);
    assert.deepEqual(await ec2.provider().list(request.owner, signal), [machine]);
  });

  it("deletes an old machine that EC2 has forgotten, but not one that lost its owner", async () => {
    const machine = await create(ec2.provider());
    const forgotten = { ...machine, providerId: "aws:///eu-west-1a/i-0123456789abcdef0", createdAt: "2020-01-01" };
    await ec2.provider().delete(forgotten, signal);
    await ec2.api.deleteTags({ Resources: [idOf(machine)], Tags: [{ Key: "muster-owner" }] });
    await assert.rejects(ec2.provider().delete(machine, signal), /no longer has this pool's muster- tags/);
    assert.equal((await ec2.instancesOf(machine)).length, 1);
  });

  it("deletes a forgotten machine under a policy that asks for its tags, and reports any other refusal", async () => {
    const machine = await create(ec2.provider());
    ec2.proxy.fail("TerminateInstances", "UnauthorizedOperation");
    const forgotten = { ...machine, providerId: "aws:///eu-west-1a/i-0123456789abcdef0", createdAt: "2020-01-01" };
    await ec2.provider().delete(forgotten, signal);
    await assert.rejects(ec2.provider().delete(machine, signal), { code: "Auth" });
  });

  it("neither adopts nor deletes a copy that kept the tags, even when it is named by its id", async () => {
    const request = sampleRequest();
    const original = await create(ec2.provider(), request);
    const copy = await ec2.launch((await ec2.instancesOf(original))[0].Tags);
    const asOurs = { ...original, providerId: `aws:///eu-west-1a/${copy}` };
    await assert.rejects(ec2.provider().delete(asOurs, signal), /Muster did not launch it/);
    await ec2.provider().delete(original, signal);
    const next = await create(ec2.provider(), { ...request, attempt: "second" });
    assert.deepEqual(
      (await ec2.instancesOf(request)).map(({ InstanceId }) => InstanceId),
      [copy, idOf(next)],
    );
  });

  it("gives the end of the console without the token, also where EC2 has only buffered output", async () => {
    const request = sampleRequest();
    const machine = await create(ec2.provider(), request);
    const end = `\x1b[31mjoin ${request.join.token}\x1b[0m\r\nmuster: step join failed\r\n`;
    ec2.proxy.instances.get(idOf(machine)).console = "booting\r\n".repeat(500) + end;
    const expected = `${"booting\n".repeat(98)}join [hidden]\nmuster: step join failed`;
    assert.equal(await ec2.provider().console(machine.name, signal), expected);
    ec2.proxy.fail("GetConsoleOutput", "UnsupportedOperation", { when: ({ Latest }) => Latest });
    assert.equal(await ec2.provider().console(machine.name, signal), expected);
    assert.equal(await ec2.provider().console("absent", signal), "");
  });

  it("lists machines of any template, and stopped ones", async () => {
    const request = sampleRequest({ placement: { zone: "eu-west-1b", size: "m5.xlarge", spot: true } });
    const machine = await create(ec2.provider(), request);
    assert.match(machine.providerId, /^aws:\/\/\/eu-west-1b\/i-\w+$/);
    assert.deepEqual(machine.placement, request.placement);
    assert.match(machine.addresses[0], /^10\.0\./);
    await ec2.api.stopInstances({ InstanceIds: [idOf(machine)] });
    const other = ec2.provider({ imageId: "ami-0000dead", instanceTypes: ["t3.nano"], subnetIds: ["subnet-0000dead"] });
    assert.deepEqual(await other.list(request.owner, signal), [{ ...machine, state: "stopped" }]);
  });

  describe("errors", () => {
    const AT_ONCE = [
      ["InsufficientInstanceCapacity", 500, "NoCapacity"],
      ["UnfulfillableCapacity", 400, "NoCapacity"],
      ["Unsupported", 400, "NoCapacity"],
      ["ReservationCapacityExceeded", 400, "NoCapacity"],
      ["SpotMaxPriceTooLow", 400, "NoCapacity"],
      ["InsufficientFreeAddressesInSubnet", 400, "NoCapacity"],
      ["VcpuLimitExceeded", 400, "NoCapacity"],
      ["InstanceLimitExceeded", 400, "Quota"],
      ["MaxSpotInstanceCountExceeded", 400, "NoCapacity"],
      ["RequestLimitExceeded", 503, "Throttled"],
      ["SomethingNew", 502, "Throttled"],
      ["UnauthorizedOperation", 403, "Auth"],
      ["AuthFailure.ServiceLinkedRoleCreationNotPermitted", 403, "Auth"],
      ["InvalidAMIID.NotFound", 400, "BadImage"],
      ["UnsupportedOperation", 400, "Failed"],
    ];
    for (const [reason, status, code] of AT_ONCE) {
      it(`takes ${reason} for ${code}, and prints no secret`, async () => {
        const request = sampleRequest();
        const message = ({ UserData }) => `${UserData} is ${Buffer.from(UserData, "base64")} ${KEYS.secretAccessKey}`;
        ec2.proxy.fail("RunInstances", reason, { status, message });
        const error = await create(ec2.provider(), request).catch((error) => error);
        assert.equal(error.code, code);
        const start = `Cannot launch ${request.name} (m5.large) in eu-west-1: ${reason}: [hidden] is [hidden] [hidden].`;
        assert.ok(error.message.startsWith(start), error.message);
        const printed = inspect(error, { depth: null, showHidden: true });
        for (const secret of [request.join.token, ec2.proxy.sent("RunInstances")[0].UserData, KEYS.secretAccessKey]) {
          assert.ok(!printed.includes(secret));
        }
      });
    }

    const LATE = {
      "Server.InsufficientInstanceCapacity": "NoCapacity",
      "Server.SpotInstanceTermination": "NoCapacity",
      "Server.InternalError": "NoCapacity",
      "Client.VolumeLimitExceeded": "Quota",
      "Client.InternalError": "Failed",
    };
    for (const [reason, code] of Object.entries(LATE)) {
      it(`takes an instance that dies of ${reason} for ${code}`, async () => {
        ec2.proxy.failLate(reason);
        const message = new RegExp(`did not start: ${reason.split(".")[1]}: Late failure`);
        await assert.rejects(create(ec2.provider()), { code, message });
      });
    }

    it("waits through throttling and a lost connection", async () => {
      const promise = await ec2.provider().beginCreate(sampleRequest(), signal);
      ec2.proxy.fail("DescribeInstances", "RequestLimitExceeded", { status: 503, times: 3 });
      ec2.proxy.fail("DescribeInstances", "hangUp", { times: 3 });
      assert.equal((await promise.wait(signal)).state, "running");
    });

    it("moves on from a full subnet to another in the zone", async () => {
      const { a, a2, b } = ec2.subnets;
      ec2.proxy.fail("RunInstances", "InsufficientFreeAddressesInSubnet", { when: ({ SubnetId }) => SubnetId === a });
      const request = sampleRequest({ placement: { zone: "eu-west-1a" } });
      assert.equal((await create(ec2.provider({ subnetIds: [a, b, a2] }), request)).subnetId, a2);
    });

    it("waits for a new instance profile, but not for ever", async () => {
      const message = () =>
        "Value (new) for parameter iamInstanceProfile.name is invalid. Invalid IAM Instance Profile";
      ec2.proxy.fail("RunInstances", "InvalidParameterValue", { message, times: 2 });
      assert.equal((await create(ec2.provider())).state, "running");
      ec2.proxy.fail("RunInstances", "InvalidParameterValue", { message });
      await assert.rejects(create(ec2.provider({}, { timing: { profileMs: 50 } })), /Invalid IAM Instance Profile/);
    });

    it("stops waiting when the run is stopped", async () => {
      ec2.proxy.pendingMs = Infinity;
      const promise = await ec2.provider().beginCreate(sampleRequest(), signal);
      await assert.rejects(promise.wait(AbortSignal.timeout(50)), { name: "TimeoutError" });
    });
  });

  describe("health", () => {
    const [healthy, sick] = [{ status: "healthy" }, { status: "unhealthy", reason: "NotReady" }];
    const check = (machine, ofNode = healthy, provider = ec2.provider()) =>
      provider.onHealthCheck({ machine, signal }, async () => ofNode);
    const impaired = (kind, seconds) => {
      const since = `<impairedSince>${new Date(Date.now() - seconds * 1000).toISOString()}</impairedSince>`;
      return `<${kind}><status>impaired</status><details><item>${since}</item></details></${kind}>`;
    };
    const event = (description, code = "instance-reboot") =>
      `<eventsSet><item><code>${code}</code><description>${description}</description></item></eventsSet>`;

    it("follows status checks and scheduled events, and otherwise the Node", async () => {
      const machine = await create(ec2.provider());
      assert.deepEqual([await check(machine), await check(machine, sick)], [healthy, sick]);
      for (const [status, reason] of [
        [impaired("systemStatus", 130), "SystemStatusImpaired"],
        [impaired("instanceStatus", 130), "InstanceStatusImpaired"],
        [impaired("instanceStatus", 30), undefined],
        [impaired("attachedEbsStatus", 600), undefined],
        ["<instanceStatus><status>insufficient-data</status></instanceStatus>", undefined],
        [event("The host is degraded"), "ScheduledEvent"],
        [event("[Completed] The host is degraded"), undefined],
        [event("[Canceled] The host is degraded"), undefined],
      ]) {
        ec2.proxy.instances.get(idOf(machine)).status = status;
        const health = await check(machine);
        assert.deepEqual([health.status, health.reason], [reason ? "unhealthy" : "healthy", reason], status);
      }
    });

    it("calls an event that no reboot avoids drift, and leaves the machine healthy", async () => {
      const machine = await create(ec2.provider());
      const verdict = async (status) => {
        ec2.proxy.instances.get(idOf(machine)).status = status;
        const [listed] = await ec2.provider().list(machine.owner, signal);
        return [ec2.provider().drifted(listed), (await check(listed)).status];
      };
      for (const code of ["instance-retirement", "instance-stop", "system-reboot", "system-maintenance"]) {
        assert.deepEqual(await verdict(event("Degraded", code)), [`EC2 has scheduled ${code}`, "healthy"]);
        assert.deepEqual(await verdict(event("[Completed] Degraded", code)), [undefined, "healthy"]);
      }
      assert.deepEqual(await verdict(event("Soon")), [undefined, "unhealthy"]);
      ec2.proxy.fail("DescribeInstanceStatus", "UnauthorizedOperation");
      assert.deepEqual(await verdict(event("Degraded", "instance-stop")), [undefined, "unknown"]);
    });

    it("is unknown, not unhealthy, when EC2 does not answer", async () => {
      const machine = await create(ec2.provider());
      ec2.proxy.fail("DescribeInstanceStatus", "UnauthorizedOperation");
      const { status, message } = await check(machine);
      assert.equal(status, "unknown");
      assert.match(message, /UnauthorizedOperation/);
      assert.deepEqual(await check(machine, sick), sick);
    });

    it("asks for many machines at once, even when EC2 does not know one", async () => {
      const provider = ec2.provider();
      const machines = Array.from({ length: 150 }, (_, index) => ({ providerId: `aws:///zone/i-f${index}` }));
      for (const machine of machines) {
        ec2.proxy.instances.set(idOf(machine), { id: idOf(machine), visibleAt: 0, status: event("Soon") });
      }
      const statuses = async () =>
        (await Promise.all(machines.map((m) => check(m, healthy, provider)))).map((h) => h.status);
      assert.deepEqual(await statuses(), Array(150).fill("unhealthy"));
      assert.equal(ec2.proxy.sent("DescribeInstanceStatus").length, 2);
      ec2.proxy.instances.delete("i-f7");
      assert.deepEqual(await statuses(), Array(150).fill("unhealthy").with(7, "healthy"));
    });

    it("does not reboot an instance whose host is the trouble", async () => {
      const machine = await create(ec2.provider());
      ec2.proxy.instances.get(idOf(machine)).status = impaired("systemStatus", 130);
      await assert.rejects(ec2.provider().restart(machine, signal), /same host/);
      assert.deepEqual(ec2.proxy.sent("RebootInstances"), []);
    });

    it("reboots a running instance and starts a stopped one", async () => {
      const machine = await create(ec2.provider());
      await ec2.provider().restart(machine, signal);
      assert.equal(ec2.proxy.sent("RebootInstances")[0]["InstanceId.1"], idOf(machine));
      await ec2.api.stopInstances({ InstanceIds: [idOf(machine)] });
      assert.equal((await check(machine)).reason, "InstanceNotRunning");
      await ec2.provider().restart(machine, signal);
      assert.deepEqual(await check(machine), healthy);
      await ec2.provider().delete(machine, signal);
      await assert.rejects(ec2.provider().restart(machine, signal), /its instance is gone/);
    });
  });
});
