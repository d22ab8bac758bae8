const assert = require("node:assert/strict");
const { once } = require("node:events");
const http = require("node:http");
const { mock } = require("node:test");
const { sampleRequest } = require("pulumi-muster/testing");
const { systemClock } = require("../../dist/support/clock");
const { FakeCompute, SSH_KEY, SUBNET_ID } = require("./fakeCompute");
const { GROUP_ID, SUBSCRIPTION } = require("./fakeResourceManager");
const { failureOf, signal, useFake } = require("./harness");
const { computeMisfits } = require("./shapes");
const { sharedBehaviour } = require("./sharedBehaviour");

const HEALTHY = { status: "healthy" };
const NOT_READY = { status: "unhealthy", reason: "NotReady", message: "The kubelet is silent" };
const inDays = (days) => new Date(Date.now() + days * 86_400_000).toISOString();
const idOf = (path) => `${GROUP_ID}/providers/${path}`;

describe("the azure provider", () => {
  const fake = new FakeCompute();
  let storageUrl;
  const { provider, begin, create } = useFake("azure", fake, () => [storageUrl]);
  const lastBody = () => fake.seen(/^PUT/).at(-1).body;
  const listed = async ({ owner }) => (await provider().list(owner, signal))[0];
  const health = (machine, ofNode, one = provider()) => one.onHealthCheck({ machine, signal }, async () => ofNode);

  /** Plans a wave whose self-service window opened yesterday, for a machine that was made a week ago. */
  function announce({ name }, changes, timeCreated = inDays(-7)) {
    const maintenanceRedeployStatus = {
      preMaintenanceWindowStartTime: inDays(-1),
      maintenanceWindowStartTime: inDays(20),
      maintenanceWindowEndTime: inDays(21),
      ...changes,
    };
    Object.assign(fake.vms.get(name), { timeCreated, view: { maintenanceRedeployStatus } });
    return "maintenance";
  }

  sharedBehaviour(fake, { provider, begin, create, announce });

  it("announces maintenance once for each wave, never for a replacement, and from the list just made", async () => {
    const machine = await create();
    const noticesWith = async (...plan) => {
      announce(machine, ...plan);
      const one = provider();
      await one.list(machine.owner, signal);
      fake.requests = [];
      return one.notices(machine.owner, signal).finally(() => assert.deepEqual(fake.requests, []));
    };
    const deadline = inDays(20);
    assert.deepEqual(await noticesWith({ maintenanceWindowStartTime: deadline }), [
      { machine: machine.name, kind: "maintenance", deadline },
    ]);
    assert.deepEqual(await noticesWith({}, inDays(0)), []);
    assert.deepEqual(await noticesWith({ preMaintenanceWindowStartTime: inDays(1) }), []);
    assert.deepEqual(await noticesWith({ lastOperationResultCode: "MaintenanceCompleted" }), []);
    assert.deepEqual(await noticesWith({ maintenanceWindowEndTime: inDays(-0.5) }), []);
  });

  it("reads the console from its storage, which gets no token, and keeps the link out of errors", async () => {
    const storage = http.createServer(({ url, headers }, response) => {
      const allowed = url.endsWith("sig=valid") && !headers.authorization;
      response.writeHead(allowed ? 200 : 403).end("join abcdef.0123456789abcdef\r\nfailed\r\n\0\0\0");
    });
    await once(storage.listen(0, "127.0.0.1"), "listening");
    storageUrl = `http://127.0.0.1:${storage.address().port}`;
    try {
      const { name } = await create();
      fake.vms.get(name).serialLog = `${storageUrl}/serialconsole.log?sig=valid`;
      assert.equal(await provider().console(name, signal), "join [hidden]\nfailed");
      fake.vms.get(name).serialLog = `${storageUrl}/serialconsole.log?sig=expired`;
      const { message } = await failureOf(provider().console(name, signal));
      assert.deepEqual([/HTTP 403/.test(message), /sig=/.test(message)], [true, false]);
      assert.equal(await provider().console("absent", signal), "");
    } finally {
      storage.close().closeAllConnections();
    }
  });

  describe("a virtual machine", () => {
    it("boots from custom data that cannot be read back, under one name", async () => {
      const request = sampleRequest();
      request.join.userData += "# żółw\n";
      const machine = await create(request);
      const { osProfile, userData, priority } = lastBody().properties;
      assert.equal(Buffer.from(osProfile.customData, "base64").toString(), request.join.userData);
      assert.deepEqual([userData, priority], [undefined, undefined]);
      assert.deepEqual([osProfile.computerName, machine.nodeName], [request.name, request.name]);
      assert.deepEqual(osProfile.linuxConfiguration, {
        disablePasswordAuthentication: true,
        ssh: { publicKeys: [{ path: "/home/azureuser/.ssh/authorized_keys", keyData: SSH_KEY }] },
      });
      assert.equal(
        machine.providerId,
        `azure:///subscriptions/${SUBSCRIPTION}/resourceGroups/muster-nodes/providers/Microsoft.Compute/virtualMachines/${request.name}`,
      );
    });

    it("takes its disk, network interface and public address with it, also after a failed create", async () => {
      const machine = await create(sampleRequest(), { publicIp: true });
      fake.failNextLate();
      const failed = await begin();
      assert.equal(fake.attachments.size, 5);
      await Promise.all([provider().delete(machine, signal), failed.cleanup(signal)]);
      assert.deepEqual([...fake.attachments], []);
    });

    it("carries every setting", async () => {
      const settings = {
        spot: "true",
        tags: { team: "a" },
        adminUsername: "ops",
        plan: { publisher: "p", product: "o", name: "n" },
        disk: { sizeGb: "128", type: "Premium_LRS", encryptionSetId: idOf("Microsoft.Compute/diskEncryptionSets/k") },
        identityIds: [idOf("Microsoft.ManagedIdentity/userAssignedIdentities/node")],
        networkSecurityGroupId: idOf("Microsoft.Network/networkSecurityGroups/nodes"),
        applicationSecurityGroupIds: [idOf("Microsoft.Network/applicationSecurityGroups/nodes")],
        backendPoolIds: [idOf("Microsoft.Network/loadBalancers/in/backendAddressPools/nodes")],
        ...{ ipForwarding: true, acceleratedNetworking: true, trustedLaunch: true, encryptionAtHost: true },
      };
      const { name } = await create(sampleRequest(), settings);
      const { properties: vm, identity, plan, location, zones } = lastBody();
      assert.deepEqual(
        [location, zones, plan, vm.osProfile.adminUsername],
        ["westeurope", ["1"], settings.plan, "ops"],
      );
      assert.deepEqual([vm.priority, vm.evictionPolicy, vm.billingProfile], ["Spot", "Delete", { maxPrice: -1 }]);
      assert.deepEqual(identity, { type: "UserAssigned", userAssignedIdentities: { [settings.identityIds[0]]: {} } });
      assert.deepEqual(vm.securityProfile, {
        encryptionAtHost: true,
        securityType: "TrustedLaunch",
        uefiSettings: { secureBootEnabled: true, vTpmEnabled: true },
      });
      assert.deepEqual(vm.storageProfile.osDisk, {
        createOption: "FromImage",
        deleteOption: "Delete",
        diskSizeGB: 128,
        managedDisk: { storageAccountType: "Premium_LRS", diskEncryptionSet: { id: settings.disk.encryptionSetId } },
      });
      const address = {
        primary: true,
        subnet: { id: SUBNET_ID },
        applicationSecurityGroups: [{ id: settings.applicationSecurityGroupIds[0] }],
        loadBalancerBackendAddressPools: [{ id: settings.backendPoolIds[0] }],
      };
      const properties = {
        primary: true,
        deleteOption: "Delete",
        enableAcceleratedNetworking: true,
        enableIPForwarding: true,
        networkSecurityGroup: { id: settings.networkSecurityGroupId },
        ipConfigurations: [{ name: "primary", properties: address }],
      };
      assert.deepEqual(vm.networkProfile.networkInterfaceConfigurations, [{ name, tags: { team: "a" }, properties }]);

      await begin(sampleRequest(), { disk: { type: "Ephemeral" } });
      const { diffDiskSettings, caching, managedDisk } = lastBody().properties.storageProfile.osDisk;
      assert.deepEqual([diffDiskSettings, caching, managedDisk], [{ option: "Local" }, "ReadOnly", undefined]);
    });

    it("takes each way to name an image", async () => {
      const images = {
        id: idOf("Microsoft.Compute/galleries/g/images/node/versions/1.0.0"),
        communityGalleryImageId: "/CommunityGalleries/g/Images/node/Versions/1.0.0",
        sharedGalleryImageId: "/SharedGalleries/g/Images/node/Versions/1.0.0",
      };
      const referenceTo = (image) =>
        begin(sampleRequest(), { image }).then(() => lastBody().properties.storageProfile.imageReference);
      for (const [key, image] of Object.entries(images)) assert.deepEqual(await referenceTo(image), { [key]: image });
      assert.deepEqual(await referenceTo("a:b:c:1.0"), { publisher: "a", offer: "b", sku: "c", version: "1.0" });
    });

    it("takes user data up to Azure's limit, counted in bytes", async () => {
      const withData = (userData) => sampleRequest({ join: { ...sampleRequest().join, userData } });
      await create(withData("x".repeat(65_535)));
      assert.match((await failureOf(begin(withData("ż".repeat(32_768))))).message, /65536 bytes.*at most 65535/);
      assert.equal(fake.names().length, 1);
    });

    it("is not deleted by the cleanup of an earlier one of its name", async () => {
      const request = sampleRequest();
      const first = await begin(request);
      await first.cleanup(signal);
      await create(request);
      await first.cleanup(signal);
      assert.deepEqual(fake.names(), [request.name]);
    });

    it("is not reported as gone when its delete fails", async () => {
      const machine = await create();
      fake.vms.get(machine.name).deleteFailure = { code: "InternalExecutionError", message: "Try later." };
      assert.match((await failureOf(provider().delete(machine, signal))).message, /delete machine .*Try later/);
    });

    it("is restarted when it runs and started when it does not, but only by its owner", async () => {
      const machine = await create();
      const vm = fake.vms.get(machine.name);
      await provider().restart(machine, signal);
      vm.power = "deallocated";
      await provider().restart(machine, signal);
      await failureOf(provider().restart({ ...machine, owner: "another" }, signal));
      assert.deepEqual([vm.power, vm.boots], ["running", 3]);
    });
  });

  describe("an image with a data disk", () => {
    const disksOf = ({ name }) => fake.vms.get(name).model.properties.storageProfile.dataDisks;
    const fromImage = () => ({ lun: 0, createOption: "FromImage", deleteOption: "Detach" });
    const DISK_DELETE = /^DELETE .*\/disks\//;
    const refuseUpdates = (status, code) => fake.refuse(/^PATCH/, status, code, "No.", { times: 99 });

    /** A machine whose image's disk is not tied to it, with a volume of the CSI driver. */
    async function createUntied() {
      const machine = await create();
      fake.addDisk(machine.name, fromImage());
      return {
        machine,
        volume: fake.addDisk(machine.name, { lun: 1, createOption: "Attach", deleteOption: "Detach" }),
      };
    }

    /** The next update gets no answer, and its two minutes end once `meanwhile` has. */
    function hangNextUpdate(meanwhile = () => {}) {
      const { after } = systemClock;
      let expire;
      mock.method(systemClock, "after", (ms, callback) => {
        if (ms === 120_000) expire = callback;
        return after(ms, callback);
      });
      fake.intercept(/^PATCH/, async () => {
        await meanwhile();
        expire();
        return new Promise(() => {});
      });
    }
    afterEach(() => mock.restoreAll());

    it("has that disk tied to a new machine, which a spot eviction may delete", async () => {
      fake.imageDisks = [fromImage()];
      assert.equal(disksOf(await create())[0].deleteOption, "Delete");
    });

    it("has it deleted with an older machine, and leaves an attached volume", async () => {
      const { machine, volume } = await createUntied();
      await provider().delete(machine, signal);
      assert.deepEqual([[...fake.attachments], fake.seen(DISK_DELETE)], [[volume], []]);
    });

    it("does not detach a volume that is attached between the read and the update", async () => {
      fake.imageDisks = [fromImage()];
      const request = sampleRequest();
      fake.intercept(/^PATCH/, () => void fake.addDisk(request.name, { lun: 1, createOption: "Attach" }));
      assert.deepEqual(
        disksOf(await create(request)).map(({ deleteOption }) => deleteOption),
        ["Delete", undefined],
      );
    });

    it("comes up although every update loses a race", async () => {
      fake.imageDisks = [fromImage()];
      refuseUpdates(412, "PreconditionFailed");
      assert.equal((await (await begin()).wait(AbortSignal.timeout(10_000))).state, "running");
      assert.equal(fake.seen(/^PATCH/).length, 3);
    });

    it("comes up although the update times out", async () => {
      fake.imageDisks = [fromImage()];
      hangNextUpdate();
      assert.equal((await create()).state, "running");
    });

    for (const [when, arrange] of Object.entries({
      "every update loses a race": () => refuseUpdates(412, "PreconditionFailed"),
      "the update is refused": () => refuseUpdates(409, "OperationNotAllowed"),
      "the update times out": () => hangNextUpdate(),
    })) {
      it(`has it deleted after the machine when ${when}`, async () => {
        const { machine, volume } = await createUntied();
        arrange();
        fake.refuse(DISK_DELETE, 429, "TooManyRequests", "Slow down.");
        await provider().delete(machine, signal);
        assert.deepEqual([fake.names(), [...fake.attachments]], [[], [volume]]);
      });
    }

    it("has it deleted by the run that finishes a killed delete", async () => {
      const { machine, volume } = await createUntied();
      refuseUpdates(409, "OperationNotAllowed");
      const [release, killed] = [fake.hold(), new AbortController()];
      fake.intercept(/operations/, () => killed.abort());
      await failureOf(provider().delete(machine, killed.signal));
      fake.intercept(/^GET .*sample-/, () => void setTimeout(release, 50));
      await provider().delete(machine, signal);
      assert.deepEqual([...fake.attachments], [volume]);
    });

    it("names a disk that cannot be deleted, and lets the next delete succeed", async () => {
      const { machine } = await createUntied();
      const { id } = disksOf(machine)[0].managedDisk;
      refuseUpdates(409, "OperationNotAllowed");
      fake.refuse(DISK_DELETE, 409, "ScopeLocked", "It is locked.");
      assert.ok((await failureOf(provider().delete(machine, signal))).message.includes(id));
      await provider().delete(machine, signal);
    });

    it("deletes neither a stranger's machine that takes the name during the update, nor its disk", async () => {
      const { machine } = await createUntied();
      hangNextUpdate(async () => {
        fake.vms.delete(machine.name);
        await create(sampleRequest({ name: machine.name }));
        fake.addDisk(machine.name, fromImage());
      });
      await provider().delete(machine, signal);
      assert.deepEqual(fake.seen(/^DELETE/), []);
    });

    it("sends no delete once the run is stopped during the update", async () => {
      const [{ machine }, stopping] = [await createUntied(), new AbortController()];
      fake.intercept(/^PATCH/, () => new Promise(() => stopping.abort(new Error("stopped by the user"))));
      assert.equal(await failureOf(provider().delete(machine, stopping.signal)), stopping.signal.reason);
      assert.deepEqual(fake.seen(/^DELETE/), []);
    });
  });

  describe("a list", () => {
    it("gives each power state, without a request for each machine", async () => {
      const machine = await create();
      fake.requests = [];
      const states = {
        running: ["starting", "Running"],
        stopped: ["stopping", "stopped", "deallocating", "deallocated"],
      };
      for (const [state, powers] of Object.entries({ ...states, unknown: ["unknown"] })) {
        for (const power of powers) {
          fake.vms.get(machine.name).power = power;
          const { state: listedAs, stopping = false } = await listed(machine);
          assert.deepEqual([listedAs, stopping], [state, ["stopping", "deallocating"].includes(power)], power);
        }
      }
      assert.deepEqual(fake.seen(/sample-/), []);
    });

    it("reads a machine whose power state is missing, and calls it unknown when that fails too", async () => {
      const machine = await create();
      fake.vms.get(machine.name).missingFromStatusList = true;
      assert.equal((await listed(machine)).state, "running");
      fake.refuse(/sample-/, 429, "TooManyRequests", "Slow down.");
      assert.equal((await listed(machine)).state, "unknown");
    });

    it("needs no right beyond the resource group", async () => {
      const [{ owner }, one] = [await create(), provider()];
      const wholeSubscription = new RegExp(`${SUBSCRIPTION}/providers/Microsoft.Compute/virtualMachines$`);
      fake.refuse(wholeSubscription, 403, "AuthorizationFailed", "Not allowed.", { times: 9 });
      for (let run = 0; run < 2; run++) assert.equal((await one.list(owner, signal))[0].state, "running");
      assert.equal(fake.seen(wholeSubscription).length, 1);
    });
  });

  describe("health", () => {
    let machine, vm;
    beforeEach(async () => {
      machine = await create();
      vm = fake.vms.get(machine.name);
    });

    it("is the Node's while the machine runs, even after a failed extension", async () => {
      Object.assign(vm, {
        provisioningState: "Failed",
        failure: { code: "VMExtensionProvisioningError", message: "" },
      });
      assert.equal((await listed(machine)).state, "running");
      for (const ofNode of [HEALTHY, NOT_READY]) assert.deepEqual(await health(machine, ofNode), ofNode);
    });

    it("is bad for a stopped machine before its Node shows it", async () => {
      vm.power = "deallocated";
      const expected = { status: "unhealthy", reason: "Stopped", message: "The virtual machine is deallocated" };
      assert.deepEqual(await health(machine, HEALTHY), expected);
    });

    it("follows the health probe, and mentions the guest agent and planned maintenance", async () => {
      vm.view = { vmHealth: { status: { code: "HealthState/unhealthy" } } };
      assert.equal((await health(machine, HEALTHY)).reason, "HealthProbeFailed");
      vm.view = { vmAgent: { statuses: [{ code: "ProvisioningState/Unavailable" }] } };
      assert.deepEqual(await health(machine, HEALTHY), HEALTHY);
      assert.match((await health(machine, NOT_READY)).message, /kubelet is silent; Azure's guest agent/);
      vm.view = { maintenanceRedeployStatus: { maintenanceWindowStartTime: "2031-01-02T00:00:00Z" } };
      const { status, message } = await health(machine, HEALTHY);
      assert.deepEqual([status, message], ["healthy", "Azure plans maintenance from 2031-01-02T00:00:00.000Z"]);
    });

    it("is never bad while Azure cannot be asked", async () => {
      fake.refuse(/^GET/, 403, "AuthorizationFailed", "Not allowed.", { times: 2 });
      assert.deepEqual(await health(machine, HEALTHY), HEALTHY);
      assert.equal((await health(machine, NOT_READY)).status, "unknown");
    });

    it("lets a Ready Node overrule a machine that is not found", async () => {
      fake.vms.clear();
      assert.deepEqual(await health(machine, HEALTHY), HEALTHY);
    });

    it("asks Azure once for many checks, and again after a change", async () => {
      const one = provider();
      fake.requests = [];
      for (let check = 0; check < 50; check++) await health(machine, HEALTHY, one);
      assert.equal(fake.requests.length, 1);
      vm.power = "stopped";
      const stopped = await listed(machine);
      assert.equal((await health(stopped, HEALTHY, one)).status, "unhealthy");
      await one.restart(stopped, signal);
      assert.equal((await health(stopped, HEALTHY, one)).status, "healthy");
    });
  });

  // Last, so that it sees the traffic of all the tests above.
  describe("the published API definition", () => {
    it("fits every body that was sent or received, and refuses wrong ones", async () => {
      await create();
      const wrong = { location: 5, properties: { hardwareProfil: {}, priority: "Cheap" } };
      assert.deepEqual(computeMisfits([...fake.bodies, { type: "vm", body: wrong }]), [
        "vm.properties.hardwareProfil is not in the API",
        "priority cannot be Cheap",
        "Type 'number' is not assignable to type 'string'.",
      ]);
    });
  });
});
