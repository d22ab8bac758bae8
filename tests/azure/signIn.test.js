// The real @azure/identity, against a stand-in for Microsoft Entra. Methods that would ask the Azure CLI or a metadata
// service are only chosen here, never used.
const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { randomUUID } = require("node:crypto");
const { once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");
const os = require("node:os");
const path = require("node:path");
const { inspect } = require("node:util");
const { resolveAccount } = require("../../dist/providers/azure/account");
const { chooseCredential, signIn } = require("../../dist/providers/azure/signIn");
const { guardSockets } = require("../clouds/socketGuard");
const { SUBSCRIPTION, serveJson } = require("./fakeResourceManager");
const { failureOf, runWith } = require("./harness");

describe("signing in to Azure", () => {
  let entra, issuer, issuerUrl, folder, forms, refusal;

  before(async () => {
    folder = fs.mkdtempSync(path.join(os.tmpdir(), "muster-azure-"));
    entra = await serveJson(({ method, url }, body) => {
      const base = `${entra.url}/${url.split("/")[1]}`;
      if (method === "GET") {
        const paths = {
          token_endpoint: "oauth2/v2.0/token",
          authorization_endpoint: "a",
          issuer: "v2.0",
          jwks_uri: "k",
        };
        return { body: Object.fromEntries(Object.entries(paths).map(([key, tail]) => [key, `${base}/${tail}`])) };
      }
      forms.push({ tenant: url.split("/")[1], ...Object.fromEntries(new URLSearchParams(body)) });
      if (refusal) return { status: 401, body: { error: "invalid_client", error_description: refusal } };
      return { body: { token_type: "Bearer", access_token: "issued", expires_in: 3600 } };
    });
    issuer = http.createServer(({ url, headers }, response) => {
      const audience = new URL(url, issuerUrl).searchParams.get("audience");
      response.end(JSON.stringify({ value: `${headers.authorization} for ${audience}` }));
    });
    await once(issuer.listen(0, "127.0.0.1"), "listening");
    issuerUrl = `http://127.0.0.1:${issuer.address().port}`;
  });
  after(async () => {
    await entra.stop();
    issuer.close();
    fs.rmSync(folder, { recursive: true });
  });
  guardSockets(() => [entra.url, issuerUrl]);
  beforeEach(() => {
    [forms, refusal] = [[], undefined];
    for (const key of Object.keys(process.env))
      if (/^(ACTIONS_ID_TOKEN|MUSTER_AZURE)/.test(key)) delete process.env[key];
    Object.assign(process.env, { ARM_TENANT_ID: "tenant", ARM_CLIENT_ID: randomUUID() });
  });

  function accountWith(stack = {}) {
    const settings = { disableInstanceDiscovery: "true", ...stack };
    const config = Object.fromEntries(Object.entries(settings).map(([key, value]) => [`azure-native:${key}`, value]));
    const account = resolveAccount("azure", { subscriptionId: SUBSCRIPTION }, runWith(config));
    return { ...account, authorityHost: entra.url, caCertificate: entra.certificate };
  }
  async function formSentWith(stack) {
    const account = accountWith(stack);
    assert.equal((await (await signIn(account)).getToken(account.scope)).token, "issued");
    return forms.at(-1);
  }
  function save(name, content) {
    fs.writeFileSync(path.join(folder, name), content);
    return path.join(folder, name);
  }
  function certificateFile() {
    const command = "req -x509 -newkey rsa:2048 -nodes -keyout - -subj /CN=client";
    return save("client.pem", execFileSync("openssl", command.split(" "), { stdio: "pipe" }));
  }

  it("chooses the method in the azure-native provider's order", async () => {
    const stack = {};
    const fromLastToFirst = [
      ["AzureCliCredential", { useMsi: "false" }],
      ["ManagedIdentityCredential", { useMsi: "true" }],
      ["ClientAssertionCredential", { useOidc: "true", oidcToken: "id-token" }],
      ["ClientSecretCredential", { clientSecret: "hush" }],
      ["ClientCertificateCredential", { clientCertificatePath: certificateFile() }],
      ["DefaultAzureCredential", { useDefaultAzureCredential: "true" }],
    ];
    for (const [expected, more] of fromLastToFirst) {
      const { credential } = await chooseCredential(accountWith(Object.assign(stack, more)));
      assert.equal(credential.constructor.name, expected);
    }
  });

  it("sends a client secret from the stack before one from the environment, for the chosen cloud", async () => {
    process.env.ARM_CLIENT_SECRET = "from-the-environment";
    const { tenant, client_id, client_secret } = await formSentWith();
    assert.deepEqual([tenant, client_id, client_secret], ["tenant", process.env.ARM_CLIENT_ID, "from-the-environment"]);
    const form = await formSentWith({ clientSecret: "from-the-stack", environment: "china" });
    assert.equal(form.client_secret, "from-the-stack");
    assert.match(form.scope, /^https:\/\/management.chinacloudapi.cn\/.default/);
  });

  it("signs with a certificate, and explains how to convert a PFX file", async () => {
    const { client_assertion } = await formSentWith({ clientCertificatePath: certificateFile() });
    assert.equal(JSON.parse(Buffer.from(client_assertion.split(".")[1], "base64url")).sub, process.env.ARM_CLIENT_ID);
    const pfx = accountWith({ clientCertificatePath: save("client.pfx", Buffer.from([0x30, 0x82, 1, 2])) });
    await assert.rejects(signIn(pfx), /must name a PEM file.*openssl pkcs12/);
  });

  it("takes an OpenID Connect token as it is, from a file, or from GitHub Actions", async () => {
    process.env.ARM_USE_OIDC = "true";
    const assertionWith = async (stack) => (await formSentWith({ clientId: randomUUID(), ...stack })).client_assertion;
    assert.equal(await assertionWith({ oidcToken: "given" }), "given");
    assert.equal(await assertionWith({ oidcTokenFilePath: save("token", "\uFEFFsaved\r\n") }), "saved");
    Object.assign(process.env, {
      ACTIONS_ID_TOKEN_REQUEST_URL: `${issuerUrl}/?a=1`,
      ACTIONS_ID_TOKEN_REQUEST_TOKEN: "job",
    });
    assert.equal(await assertionWith(), "Bearer job for api://AzureADTokenExchange");
  });

  it("names the setting that is missing", async () => {
    await assert.rejects(signIn(accountWith({ useOidc: "true" })), /oidcRequestUrl or ARM_OIDC_REQUEST_URL/);
    delete process.env.ARM_TENANT_ID;
    await assert.rejects(signIn(accountWith({ clientSecret: "hush" })), /needs azure-native:tenantId or ARM_TENANT_ID/);
  });

  it("fails without quoting the secret", async () => {
    refusal = "AADSTS7000215: the secret very-hush is not valid";
    const error = await failureOf(formSentWith({ clientSecret: "very-hush" }));
    assert.equal(error.code, "Unauthorized");
    assert.match(error.message, /sign in to Azure with a client secret: .*AADSTS7000215/);
    assert.ok(!inspect(error, { depth: null }).includes("very-hush"));
  });
});
