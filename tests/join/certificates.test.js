const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { createHash, X509Certificate } = require("node:crypto");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { k3sCaHash } = require("../../dist/lifecycle/join/k3s");
const { approvableRequests } = require("../../dist/lifecycle/join/servingCertificates");

let folder;
const NEW_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
const openssl = (words) => execFileSync("openssl", words.split(" "), { cwd: folder, encoding: "utf8", stdio: "pipe" });

before(() => (folder = fs.mkdtempSync(path.join(os.tmpdir(), "muster-certificates-"))));
after(() => fs.rmSync(folder, { recursive: true }));

describe("the digest in a k3s token", () => {
  const sha256 = (content) => createHash("sha256").update(content).digest("hex");
  function authority(name, issuer) {
    const signer = issuer ? ` -CA ${issuer}.crt -CAkey ${issuer}.key` : "";
    openssl(`req -x509 ${NEW_KEY} -subj /CN=${name} -keyout ${name}.key -out ${name}.crt${signer}`);
    return fs.readFileSync(path.join(folder, `${name}.crt`), "utf8");
  }

  it("is of the root's DER for a chain, and of the PEM for anything else", () => {
    const [root, middle, server] = [authority("root"), authority("middle", "root"), authority("server", "middle")];
    const other = authority("other");
    for (const chain of [server + middle + root, server + other + root + middle, middle + root]) {
      assert.equal(k3sCaHash(chain), sha256(new X509Certificate(root).raw));
    }
    for (const bundle of [root, server + middle, root + other]) assert.equal(k3sCaHash(bundle), sha256(bundle));
  });
});

describe("a request for a serving certificate", () => {
  const nodeWith = (name, addresses) => ({
    metadata: { name },
    status: { addresses: addresses.map((address) => ({ address })) },
  });

  /** Resolves to "approved", to the warning, or to "" for a request that is none of the pool's business. */
  async function verdict(
    names,
    { known = ["10.0.0.5", "fd00:0::5"], subject = "/O=system:nodes/CN=system:node:w-1", spec, status } = {},
  ) {
    const pem = openssl(`req -new ${NEW_KEY} -keyout request.key -subj ${subject} -addext subjectAltName=${names}`);
    const usual = {
      username: "system:node:w-1",
      groups: ["system:nodes"],
      usages: ["digital signature", "server auth"],
    };
    const request = { metadata: { name: "csr" }, spec: { ...usual, request: btoa(pem), ...spec }, status };
    // The kubelet reports as its own whatever it asks for.
    const node = nodeWith(
      "w-1",
      names.split(",").map((name) => name.replace(/^\w+:/, "")),
    );
    let warning = "";
    const scope = {
      api: { list: async () => ({ items: [request] }), get: async () => ({ spec: { clusterIPs: ["10.96.0.1"] } }) },
      nodes: { all: () => [node, nodeWith("w-2", ["10.0.0.6"])] },
      cluster: { server: "https://10.0.0.1:6443" },
      log: { warn: (message) => (warning = message) },
    };
    const approvable = await approvableRequests(scope, [{ node, info: { name: "w-1", addresses: known } }]);
    return approvable.length > 0 ? "approved" : warning;
  }

  it("is approved for the machine's own names and addresses", async () => {
    assert.equal(
      await verdict("DNS:w-1,DNS:w-1.c.example.internal,DNS:ip-10-0-0-5.ec2.internal,IP:10.0.0.5,IP:fd00::5"),
      "approved",
    );
    assert.equal(await verdict("DNS:w-1,IP:10.0.0.77", { known: [] }), "approved");
  });

  for (const name of [
    "IP:10.0.0.77",
    "DNS:w-2",
    "DNS:kubernetes.default.svc",
    "DNS:*.example.com",
    "DNS:10.0.0.5",
    "email:w-1",
    "URI:w-1",
  ]) {
    it(`is not approved with ${name}`, async () => {
      assert.match(await verdict(`IP:10.0.0.5,${name}`), /is not approved, since it names/);
    });
  }

  it("never gets the address of another Node or of the API server on the kubelet's word", async () => {
    for (const ip of ["10.0.0.6", "10.0.0.1", "10.96.0.1"])
      assert.match(await verdict(`IP:${ip}`, { known: [] }), /it names/);
  });

  it("is not approved for another subject or usage, or when it cannot be read", async () => {
    const own = "IP:10.0.0.5";
    assert.match(await verdict(own, { subject: "/O=system:nodes/CN=system:node:w-2" }), /subject/);
    assert.match(await verdict(own, { subject: "/O=system:nodes/O=system:masters/CN=system:node:w-1" }), /subject/);
    assert.match(await verdict(own, { spec: { usages: ["server auth", "client auth"] } }), /usages/);
    assert.match(await verdict(own, { spec: { groups: ["system:authenticated"] } }), /does not come from a Node/);
    assert.match(await verdict(own, { spec: { request: btoa("nonsense") } }), /cannot be read/);
  });

  it("is left alone when it is someone else's, or has been denied", async () => {
    assert.equal(await verdict("IP:10.0.0.5", { spec: { username: "system:node:w-2" } }), "");
    assert.equal(await verdict("IP:10.0.0.5", { status: { conditions: [{ type: "Denied" }] } }), "");
  });
});
