const assert = require("node:assert/strict");
const { inspect } = require("node:util");
const { sampleRequest } = require("pulumi-muster/testing");
const { TOKEN, create, signal, useFakeCompute } = require("./harness.js");

const REFUSED_CALLS = [
  [403, "rateLimitExceeded", "Throttled"],
  [429, "other", "Throttled"],
  [403, "quotaExceeded", "QuotaExceeded"],
  [401, "authError", "AccessDenied"],
  [403, "forbidden", "AccessDenied"],
  [403, "accessNotConfigured", "AccessDenied"],
  [400, "invalid", "Refused"],
  [404, "notFound", "NotFound"],
  [503, "ZONE_RESOURCE_POOL_EXHAUSTED", "NoCapacity"],
];
const FAILED_OPERATIONS = [
  [503, "ZONE_RESOURCE_POOL_EXHAUSTED", "NoCapacity"],
  [503, "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS", "NoCapacity"],
  [503, "RESOURCE_POOL_EXHAUSTED", "NoCapacity"],
  [400, "IP_SPACE_EXHAUSTED", "NoCapacity"],
  [400, "IP_SPACE_EXHAUSTED_WITH_DETAILS", "NoCapacity"],
  [403, "QUOTA_EXCEEDED", "QuotaExceeded"],
  [403, "RESOURCE_OPERATION_RATE_EXCEEDED", "Throttled"],
  [403, "PERMISSIONS_ERROR", "AccessDenied"],
  [404, "RESOURCE_NOT_FOUND", "NotFound"],
  [503, "INTERNAL_ERROR", "Unavailable"],
];

describe("gcp: errors", () => {
  const harness = useFakeCompute();
  let fake, provider, request, telltale;
  beforeEach(() => {
    [fake, provider, request] = [harness.fake, harness.provider(), sampleRequest()];
    request.join.userData += "echo 'the registry password is opensesame'\n";
    telltale = `Bad value ${JSON.stringify(request.join.userData)} for ${request.join.token} from ${TOKEN}`;
  });

  const explained = (code, words) => (error) => {
    assert.equal(error.code, code);
    assert.match(error.message, new RegExp(`^Cannot create ${request.name}: .*${words}`));
    const everything = inspect(error, { depth: Infinity, showHidden: true, maxStringLength: Infinity });
    for (const secret of [request.join.token, "opensesame", TOKEN]) assert.ok(!everything.includes(secret), secret);
    return true;
  };

  for (const [status, reason, code] of REFUSED_CALLS) {
    it(`reads a call refused with ${status} ${reason} as ${code}, and quotes no secret`, async () => {
      fake.refuse("instances.insert", { status, reason, message: telltale });
      await assert.rejects(provider.beginCreate(request, signal), explained(code, `Bad value.*${reason}`));
      assert.equal(fake.callsOf("instances.insert").length, 1);
    });
  }

  it("moves on from the quota of one family or of spot, and stops at that of all CPUs", async () => {
    const codes = { N2_CPUS: "NoCapacity", PREEMPTIBLE_CPUS: "NoCapacity", CPUS_ALL_REGIONS: "QuotaExceeded" };
    for (const [metric, code] of Object.entries(codes)) {
      fake.failNextLate("QUOTA_EXCEEDED", `Quota '${metric}' exceeded.  Limit: 8.0 in region europe-west4.`, 403);
      await assert.rejects(create(provider, sampleRequest()), { code });
    }
  });

  for (const [status, reason, code] of FAILED_OPERATIONS) {
    it(`reads an operation that ends in ${reason} as ${code}, and quotes no secret`, async () => {
      fake.failNextLate(reason, telltale, status);
      await assert.rejects(create(provider, request), explained(code, `Bad value.*${reason}`));
    });
  }

  it("gives up on a connection that keeps breaking, and quotes no secret", async () => {
    fake.intercept("instances.insert", (_, response) => response.destroy(), 4);
    await assert.rejects(provider.beginCreate(request, signal), explained("Unavailable", "socket hang up"));
  });

  it("passes on Retry-After", async () => {
    fake.refuse("instances.aggregatedList", { status: 429, headers: { "retry-after": "7" } });
    await assert.rejects(provider.list(request.owner, signal), { code: "Throttled", retryAfterMs: 7000 });
  });

  it("rides out server errors, and throttling while it waits", async () => {
    fake.refuse("instances.insert", { status: 503, reason: "backendError" });
    fake.refuse("zoneOperations.wait", { status: 500, reason: "internalError" });
    fake.refuse("zoneOperations.wait", { status: 403, reason: "rateLimitExceeded" });
    assert.equal((await create(provider, request)).state, "running");
    assert.deepEqual(fake.intercepts, []);
  });

  it("does not take a proxy's page for an empty list or a missing machine", async () => {
    const machine = await create(provider, request);
    const page = (status) => (_, response) => response.writeHead(status, { "content-type": "text/html" }).end("<p>");
    fake.intercept("instances.aggregatedList", page(200));
    await assert.rejects(provider.list(machine.owner, signal), /not JSON/);
    fake.intercept("instances.get", page(404));
    await assert.rejects(provider.delete(machine, signal), /HTTP 404/);
  });

  it("names an instance that holds the name and is someone else's", async () => {
    await create(provider, sampleRequest({ name: request.name }));
    await assert.rejects(provider.beginCreate(request, signal), explained("AlreadyExists", "not this pool's"));
  });

  it("refuses a name or metadata that Google would, without sending it", async () => {
    const withUserData = (userData) => ({ ...request, join: { ...request.join, userData } });
    await assert.rejects(provider.beginCreate({ ...request, name: "1st-x7k2q" }, signal), /start with a letter/);
    await assert.rejects(provider.beginCreate(withUserData("é".repeat(131_073)), signal), /user-data is 257 KiB/);
    const crowded = harness.provider({ metadata: { a: "x".repeat(200_000), b: "x".repeat(200_000) } });
    await assert.rejects(crowded.beginCreate(withUserData("x".repeat(200_000)), signal), /the limit is 512/);
    assert.deepEqual(fake.callsOf("instances.insert"), []);
  });

  it("would notice a shape that the published definition does not have", () => {
    const url = new URL("/compute/v1/projects/p/zones/z/instances?zoen=a", fake.url);
    const body = { name: "Bad", lables: {}, disks: [{ diskSizeGb: 10 }], scheduling: { provisioningModel: "CHEAP" } };
    assert.deepEqual(
      fake.definition.readRequest("POST", url, body).problems.map((problem) => problem.replace(/^\S+ /, "")),
      [
        "zoen is no parameter",
        "request.name cannot be Bad",
        "request.lables is no field",
        "request.disks[0].diskSizeGb is integer, not string",
        "request.scheduling.provisioningModel cannot be CHEAP",
      ],
    );
  });
});
