// What virtual machines and AKS Machines must both do.
const assert = require("node:assert/strict");
const { inspect } = require("node:util");
const { checkProvider, sampleRequest } = require("pulumi-muster/testing");
const { eventually } = require("../support/eventually");
const { ACCESS_TOKEN, Refusal } = require("./fakeResourceManager");
const { SUBSCRIPTION } = require("./fakeResourceManager");
const { failureOf, signal } = require("./harness");

const DELETE = /^DELETE|deleteMachines$/;
const WRITE = /^(PUT|PATCH|POST|DELETE)/;
const ERRORS = [
  ["NoCapacity", 409, "AllocationFailed"],
  ["NoCapacity", 409, "ZonalAllocationFailed"],
  ["NoCapacity", 409, "OverconstrainedAllocationRequest"],
  ["NoCapacity", 409, "OverconstrainedZonalAllocationRequest"],
  ["NoCapacity", 409, "SkuNotAvailable"],
  ["NoCapacity", 409, "SpotPriceGreaterThanProvidedMaxPrice"],
  ["NoCapacity", 400, "VMSizeNotSupported"],
  ["NoCapacity", 400, "BadRequest", "Size Standard_D4s_v5 is not supported for subscription 1."],
  ["NoCapacity", 400, "BadRequest", "The VM size of Standard_D4s_v5 is not allowed in your subscription."],
  ["NoCapacity", 400, "AvailabilityZoneNotSupported"],
  ["BadRequest", 400, "BadRequest"],
  ["SubnetFull", 400, "SubnetIsFull"],
  ["SubnetFull", 400, "InsufficientSubnetSize"],
  ["NoCapacity", 409, "OperationNotAllowed", "It would exceed the approved standardDSv5Family Cores quota."],
  ["QuotaExceeded", 409, "OperationNotAllowed", "It would exceed the approved Total Regional Cores quota."],
  ["NoCapacity", 409, "OperationNotAllowed", "It would exceed the approved LowPriorityCores quota."],
  ["QuotaExceeded", 400, "QuotaExceeded"],
  ["OperationNotAllowed", 409, "OperationNotAllowed"],
  ["Throttled", 429, "OperationNotAllowed"],
  ["Throttled", 409, "OperationNotAllowed", "There is an in progress operation on the agent pool."],
  ["Unauthorized", 401, "InvalidAuthenticationToken"],
  ["Unauthorized", 403, "LinkedAuthorizationFailed"],
  ["RequestDisallowedByPolicy", 403, "RequestDisallowedByPolicy"],
  ["BadImage", 404, "PlatformImageNotFound"],
  ["BadImage", 404, "GalleryImageNotFound"],
];

function sharedBehaviour(fake, { provider, begin, create, announce, failedState = "stopped" }) {
  const at = (zone, spot = false) => ({ zone, size: "Standard_D4s_v5", spot });
  const failed = (promise) => failureOf(promise.then((begun) => begun.wait(signal)));

  it("passes the conformance suite", async () => {
    const report = await checkProvider({ provider, failNextCreate: () => fake.failNextLate(), announce, machines: 5 });
    assert.deepEqual(Object.keys(report.skipped), []);
    assert.deepEqual(fake.names(), []);
  });

  it("gives the least capacity of its sizes, from a list that a preview does not ask for", async () => {
    await provider().describe(signal);
    assert.deepEqual(fake.requests, []);
    const capacity = (...sizes) => provider({ sizes, disk: { sizeGb: 64 } }).capacity(signal);
    const least = { cpu: "2", memory: "16384Mi", pods: "110", "ephemeral-storage": "64Gi" };
    assert.deepEqual(await capacity("standard_d4s_v5", "Standard_E8-2s_v5", "Standard_Elsewhere"), least);
    assert.deepEqual(await capacity("Standard_DS1_v2"), { ...least, cpu: "1", memory: "3584Mi" });
    assert.equal((await capacity("Standard_NC4as_T4_v3"))["nvidia.com/gpu"], "1");
    assert.equal((await capacity("Standard_NV32as_v4"))["amd.com/gpu"], "1");
    assert.equal(await capacity("Standard_Elsewhere"), undefined);
    fake.refuse(/skus$/, 403, "AuthorizationFailed", "Not allowed.");
    await assert.rejects(capacity("Standard_D4s_v5"), /sizes of .*AuthorizationFailed/);
  });

  it("has its subscription as its scope", async () => {
    assert.deepEqual(
      [(await provider().describe(signal)).scope, await provider().scope(signal)],
      [SUBSCRIPTION, SUBSCRIPTION],
    );
  });

  it("deletes no machine of that name when it is given the providerId of one in another resource group", async () => {
    const { name, owner, providerId } = await create();
    await provider().delete(
      { name, owner, providerId: providerId.replace(/(resourceGroups\/)[^/]+/, "$1old") },
      signal,
    );
    assert.deepEqual(fake.names(), [name]);
  });

  describe("placements", () => {
    it("come in order: spot first, and a size in every zone before the next", async () => {
      const { placements } = await provider({ spot: true }).describe(signal);
      const order = placements.map(({ spot, size, zone }) => `${spot ? "spot" : "full"} ${size.split("_")[1]} ${zone}`);
      assert.deepEqual(order.slice(0, 5), ["spot D4s 1", "spot D4s 2", "spot D4as 1", "spot D4as 2", "full D4s 1"]);
      assert.equal((await provider({ spot: true, onDemandFallback: false }).describe(signal)).placements.length, 4);
      assert.deepEqual(fake.requests, []);
    });

    it("are reported as they were offered, so that no new machine is outdated", async () => {
      for (const settings of [
        { spot: true, zones: [2] },
        { sizes: ["standard_d4S_V5"], zones: undefined },
      ]) {
        for (const placement of (await provider(settings).describe(signal)).placements) {
          const { owner } = await create(sampleRequest({ placement }), settings);
          assert.deepEqual((await provider(settings).list(owner, signal))[0].placement, placement);
        }
      }
    });
  });

  describe("a create", () => {
    it("resolves once accepted, and its wait once the machine is up", async () => {
      const release = fake.hold();
      const request = sampleRequest();
      const promise = await begin(request);
      assert.equal((await provider().list(request.owner, signal))[0].state, "creating");
      const adopted = await begin(request);
      const waits = [promise.wait(signal), adopted.wait(signal)];
      await eventually("the operation is polled", () => fake.seen(/operations/).length > 0);
      release();
      for (const machine of await Promise.all(waits)) assert.equal(machine.state, "running");
      assert.equal(fake.seen(/^PUT/).length, 1);
    });

    it("adopts the machine that appears between its read and its write", async () => {
      const request = sampleRequest();
      fake.intercept(/^PUT/, async () => void (await create(sampleRequest({ ...request, revision: "0000000000" }))));
      assert.equal((await create(request)).revision, "0000000000");
    });

    it("never changes a stranger's machine of that name, even one that appears just then", async () => {
      const [ours, theirs] = [sampleRequest({ name: "same" }), sampleRequest({ name: "same" })];
      fake.intercept(/^PUT/, async () => void (await create(theirs)));
      assert.equal((await failureOf(begin(ours))).code, "NameTaken");
      assert.equal(fake.tagsOf("same")["muster-owner"], theirs.owner);
    });

    it("finds why it failed, without the operation, after a crash", async () => {
      const request = sampleRequest({ placement: at("1") });
      fake.failNextLate();
      assert.equal((await failed(begin(request))).code, "NoCapacity");
      assert.equal((await provider().list(request.owner, signal))[0].state, failedState);
      const error = await failed(begin(request));
      assert.equal(error.code, "NoCapacity");
      assert.match(error.message, /create machine sample-\w+ .*ZonalAllocationFailed.*Allocation failed in this zone/);
    });

    it("clears away a failed machine that is in the way of the next placement", async () => {
      const request = sampleRequest({ placement: at("1") });
      fake.failNextLate();
      await failed(begin(request));
      assert.deepEqual((await create({ ...request, placement: at("2") })).placement, at("2"));
    });

    it("waits out a machine of its name that is being deleted", async () => {
      const request = sampleRequest();
      const old = await create(request);
      const release = fake.hold();
      const killed = new AbortController();
      fake.intercept(/operations/, () => killed.abort());
      await failureOf(provider().delete(old, killed.signal));
      fake.intercept(/^GET .*sample-/, () => void setTimeout(release, 50));
      const machine = await create({ ...request, revision: "1111111111" });
      assert.equal(machine.revision, "1111111111");
      assert.deepEqual(fake.names(), [request.name]);
    });

    it("can be cleaned up while it is in progress", async () => {
      const release = fake.hold();
      const promise = await begin();
      fake.intercept(/operations/, () => void setTimeout(release, 50));
      await promise.cleanup(signal);
      assert.deepEqual(fake.names(), []);
    });

    it("succeeds when Azure has forgotten the operation", async () => {
      const promise = await begin();
      fake.operations.clear();
      assert.equal((await promise.wait(signal)).state, "running");
    });

    it("and a delete need no right to read operations, which belong to the subscription", async () => {
      const refuse = (release) => () => (
        setTimeout(release, 50),
        new Refusal(403, "AuthorizationFailed", "No.").answer
      );
      fake.intercept(/operations/, refuse(fake.hold()));
      const machine = await create();
      fake.intercept(/operations/, refuse(fake.hold()));
      await provider().delete(machine, signal);
      assert.deepEqual([machine.state, fake.names()], ["running", []]);
    });

    it("takes a spot machine that vanishes for a lack of capacity, and any other for a failure", async () => {
      for (const [spot, code] of [
        [true, "NoCapacity"],
        [false, "MachineLost"],
      ]) {
        const request = sampleRequest({ placement: at("1", spot) });
        const promise = await begin(request);
        await provider().delete(request, signal);
        assert.equal((await failureOf(promise.wait(signal))).code, code);
      }
    });

    it("stops waiting with the signal's own reason", async () => {
      fake.hold();
      const [promise, stopping] = [await begin(), new AbortController()];
      fake.intercept(/operations/, () => new Promise(() => stopping.abort(new Error("stopped by the user"))));
      assert.equal(await failureOf(promise.wait(stopping.signal)), stopping.signal.reason);
    });
  });

  describe("errors", () => {
    it("are classed by what the pool should do", async () => {
      const one = provider();
      for (const [wanted, status, code, message = "It went wrong."] of ERRORS) {
        fake.refuse(/^PUT/, status, code, message);
        const error = await failureOf(one.beginCreate(sampleRequest(), signal));
        assert.equal(error.code, wanted, `${code}: ${message}`);
        assert.ok(error.message.includes(`(${code}): ${message}`), error.message);
      }
    });

    it("quote no user data and no token, early or late", async () => {
      const request = sampleRequest();
      const { userData, token } = request.join;
      const secrets = [token, Buffer.from(userData).toString("base64"), ACCESS_TOKEN];
      const message = `Bad request: ${userData} ${secrets.join(" ")}`;
      fake.refuse(/^PUT/, 400, "InvalidParameter", message);
      const early = await failureOf(begin(request));
      fake.failNextLate({ code: "OSProvisioningInternalError", message });
      for (const error of [early, await failed(begin(request)), await failed(begin(request))]) {
        const printed = inspect(error, { depth: null, showHidden: true });
        assert.match(printed, /Bad request/);
        for (const secret of [...secrets, "A real pool would join"]) assert.ok(!printed.includes(secret), printed);
      }
    });

    it("say Throttled with Azure's delay once the SDK's own retries are spent", async () => {
      const headers = { "retry-after-ms": "1", "retry-after": "17" };
      fake.refuse(/^GET/, 429, "TooManyRequests", "Slow down.", { headers, times: 4 });
      const error = await failureOf(provider().list("owner", signal));
      assert.deepEqual([error.code, error.retryAfterMs, fake.requests.length], ["Throttled", 17_000, 4]);
    });

    it("do not end a wait or a delete that is only throttled", async () => {
      fake.refuse(/operations/, 429, "TooManyRequests", "Slow down.");
      const machine = await create();
      fake.refuse(DELETE, 429, "TooManyRequests", "Slow down.");
      await provider().delete(machine, signal);
      assert.deepEqual([fake.names(), fake.seen(DELETE).length], [[], 2]);
    });

    it("never pass for an absent machine", async () => {
      const machine = await create();
      const answers = [{ status: 404 }, new Refusal(404, "SubscriptionNotFound", "Who?").answer, { status: 403 }];
      for (const answer of answers) {
        fake.intercept(/^GET/, () => answer, 2);
        await failureOf(provider().list(machine.owner, signal));
        await failureOf(provider().delete(machine, signal));
      }
    });

    it("fail a list whose later page is missing", async () => {
      const { owner } = await create();
      await Promise.all([create(), create()]);
      const isLater = ({ url }) => url.searchParams.has("$skiptoken");
      fake.intercept(/^GET/, (request) => isLater(request) && new Refusal(404, "NotFound", "Expired.").answer, 2);
      assert.equal((await failureOf(provider().list(owner, signal))).code, "NotFound");
    });

    it("name an endpoint whose certificate is not trusted, and send it nothing", async () => {
      const error = await failureOf(begin(sampleRequest(), { endpointCaCertificate: undefined }));
      assert.equal(error.code, "Unreachable");
      assert.ok(error.message.includes(fake.url) && /certificate/.test(error.message), error.message);
      assert.deepEqual(fake.requests, []);
    });
  });

  it("has no machines in a resource group that is gone", async () => {
    const gone = provider({ resourceGroup: "gone" });
    assert.deepEqual(await gone.list("owner", signal), []);
    await gone.delete(sampleRequest(), signal);
    assert.equal((await failureOf(gone.beginCreate(sampleRequest(), signal))).code, "ResourceGroupNotFound");
  });

  it("ignores a copy of a machine, which has its tags under another name", async () => {
    const [original, copy] = [await create(), await create()];
    fake.setTags(copy.name, fake.tagsOf(original.name));
    assert.deepEqual(await provider().list(original.owner, signal), [original]);
  });

  it("follows links to pages and operations at its endpoint only", async () => {
    fake.linkBase = "https://127.0.0.1:1";
    const { owner } = await create();
    await Promise.all([create(sampleRequest({ owner })), create(sampleRequest({ owner }))]);
    assert.equal((await provider().list(owner, signal)).length, 3);
  });

  it("gives up on a machine that outlives its deletes", async () => {
    const machine = await create();
    fake.intercept(DELETE, () => ({ status: 202, headers: fake.operation(() => {}) }), 9);
    assert.match((await failureOf(provider().delete(machine, signal))).message, /still there after 3 deletes/);
  });

  it("fails to delete a machine that has lost its tags", async () => {
    const machine = await create();
    fake.setTags(machine.name, {});
    await assert.rejects(provider().delete(machine, signal), /no longer has this pool's muster- tags/);
    assert.deepEqual(fake.names(), [machine.name]);
  });

  describe("tags", () => {
    const userTags = (name) =>
      Object.fromEntries(Object.entries(fake.tagsOf(name)).filter(([key]) => !key.startsWith("muster-")));

    it("change on a live machine, where other people's stay", async () => {
      const machine = await create(sampleRequest(), { tags: { team: "a", old: "x", Case: "1" } });
      // Someone else writes between the provider's read and its write.
      fake.intercept(WRITE, () => fake.setTags(machine.name, { ...fake.tagsOf(machine.name), policy: "theirs" }));
      await provider({ tags: { team: "b", added: 3, CASE: "2" } }).update(machine, signal);
      assert.deepEqual(userTags(machine.name), { team: "b", added: "3", CASE: "2", policy: "theirs" });
      assert.deepEqual(await provider().list(machine.owner, signal), [machine]);
    });

    it("are not written when they are up to date, or the machine is another's or gone", async () => {
      const tags = Object.fromEntries(Array.from({ length: 44 }, (_, index) => [`tag${index}`, "x"]));
      const machine = await create(sampleRequest(), { tags });
      await provider({ tags }).update(machine, signal);
      await provider().update({ ...machine, owner: "another" }, signal);
      await provider().update({ ...machine, name: "gone" }, signal);
      assert.equal(fake.seen(WRITE).length, 1);
    });
  });
}

module.exports = { sharedBehaviour };
