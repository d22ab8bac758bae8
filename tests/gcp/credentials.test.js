const assert = require("node:assert/strict");
const { generateKeyPairSync, verify } = require("node:crypto");
const { once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");
const os = require("node:os");
const path = require("node:path");
const { json } = require("node:stream/consumers");
const { inspect } = require("node:util");
const { TOKEN, signal, useFakeCompute } = require("./harness.js");

const ROBOT = "robot@muster-test.iam.gserviceaccount.com";
const NO_TOKEN = { "gcp:accessToken": undefined };

describe("gcp: credentials", () => {
  let folder, key, publicKey, iam, iamUrl, iamCalls, iamAnswer;
  const harness = useFakeCompute(() => [iamUrl]);

  before(async () => {
    folder = fs.mkdtempSync(path.join(os.tmpdir(), "muster-gcp-"));
    const pair = generateKeyPairSync("rsa", { modulusLength: 2048 });
    const pem = pair.privateKey.export({ type: "pkcs8", format: "pem" });
    [publicKey, key] = [pair.publicKey, { type: "service_account", client_email: ROBOT, private_key: pem }];
    iam = http.createServer(async (request, response) => {
      iamCalls.push({ url: request.url, authorization: request.headers.authorization, body: await json(request) });
      if (iamAnswer instanceof AbortController) return iamAnswer.abort(new Error("the run was stopped"));
      response.writeHead(iamAnswer.error?.code ?? 200, { "content-type": "application/json" });
      response.end(JSON.stringify(iamAnswer));
    });
    await once(iam.listen(0, "127.0.0.1"), "listening");
    iamUrl = `http://127.0.0.1:${iam.address().port}`;
  });
  beforeEach(() => {
    harness.fake.accepts = () => true;
    iamCalls = [];
  });
  after(() => {
    fs.rmSync(folder, { recursive: true });
    iam.close().closeAllConnections();
  });

  async function tokenSent(stack, settings) {
    await harness.provider(settings, { ...NO_TOKEN, ...stack }).list("0123456789abcdef", signal);
    return harness.fake.calls.at(-1).token;
  }

  function signerOf(token) {
    const [header, claims, signature] = token.split(".");
    assert.ok(verify("sha256", Buffer.from(`${header}.${claims}`), publicKey, Buffer.from(signature, "base64url")));
    return JSON.parse(Buffer.from(claims, "base64url")).iss;
  }

  it("come from the stack before the environment, and a token before a key", async () => {
    process.env.GOOGLE_CREDENTIALS = JSON.stringify(key);
    assert.equal(signerOf(await tokenSent()), ROBOT);
    process.env.GOOGLE_OAUTH_ACCESS_TOKEN = "from-environment\n";
    assert.equal(await tokenSent(), "from-environment");
    assert.equal(signerOf(await tokenSent({ "gcp:credentials": JSON.stringify(key) })), ROBOT);
    assert.equal(await tokenSent({ "gcp:credentials": JSON.stringify(key), "gcp:accessToken": "stack" }), "stack");
  });

  for (const encoding of ["utf8", "utf16le"]) {
    it(`are read from a key file in ${encoding} with a byte order mark and CRLF`, async () => {
      const file = path.join(folder, `my key ${encoding}.json`);
      fs.writeFileSync(file, `\uFEFF${JSON.stringify(key, null, 2).replaceAll("\n", "\r\n")}`, encoding);
      assert.equal(signerOf(await tokenSent({ "gcp:credentials": file })), ROBOT);
    });
  }

  it("must be static when there is an endpoint", async () => {
    const refusal = /machine.gcp.endpoint: needs static credentials/;
    await assert.rejects(tokenSent(), refusal);
    await assert.rejects(tokenSent({ "gcp:credentials": '{"type":"authorized_user"}' }), refusal);
    await assert.rejects(
      tokenSent({ "gcp:accessToken": TOKEN, "gcp:impersonateServiceAccount": ROBOT }),
      /machine.gcp.endpoint: needs gcp:iamCredentialsCustomEndpoint/,
    );
    assert.deepEqual(harness.fake.calls, []);
  });

  it("are not quoted when they are malformed", async () => {
    const cases = [
      [{ "gcp:credentials": '{"private_key": hunter2}' }, /^gcp:credentials: expected the JSON/],
      [{ "gcp:credentials": "hunter2" }, /^gcp:credentials: is neither JSON nor the path/],
      [{ "gcp:accessToken": "hunter2\nWARNING" }, /^gcp:accessToken: expected one access token/],
      [{ "gcp:credentials": JSON.stringify({ ...key, private_key: "hunter2" }) }, /\(credentials\)\. Check the/],
    ];
    for (const [stack, message] of cases) {
      await assert.rejects(tokenSent(stack), (error) => {
        assert.match(error.message, message);
        return !inspect(error, { depth: Infinity }).includes("hunter2");
      });
    }
  });

  describe("impersonation", () => {
    const stack = () => ({
      "gcp:accessToken": TOKEN,
      "gcp:iamCredentialsCustomEndpoint": `${iamUrl}/v1/`,
      "gcp:impersonateServiceAccount": ROBOT,
      "gcp:impersonateServiceAccountDelegates": '["middle@example.test"]',
    });

    it("trades the caller's token once for the account's", async () => {
      iamAnswer = { accessToken: "as-robot", expireTime: new Date(Date.now() + 3_600_000).toISOString() };
      await harness.provider({}, stack()).describe(signal);
      assert.deepEqual([...new Set(harness.fake.calls.map(({ token }) => token))], ["as-robot"]);
      const body = {
        scope: ["https://www.googleapis.com/auth/cloud-platform"],
        delegates: ["projects/-/serviceAccounts/middle@example.test"],
      };
      const url = `/v1/projects/-/serviceAccounts/${ROBOT}:generateAccessToken`;
      assert.deepEqual(iamCalls, [{ url, authorization: `Bearer ${TOKEN}`, body }]);
    });

    it("stops waiting for the token when the run is stopped", async () => {
      iamAnswer = new AbortController();
      await assert.rejects(harness.provider({}, stack()).describe(iamAnswer.signal), /the run was stopped/);
    });

    it("never falls back to the caller when it is denied", async () => {
      iamAnswer = { error: { code: 403, message: "Permission 'iam.serviceAccounts.getAccessToken' denied" } };
      await assert.rejects(tokenSent(stack()), { code: "AccessDenied", message: /getAccessToken/ });
      assert.deepEqual(harness.fake.calls, []);
    });
  });
});
