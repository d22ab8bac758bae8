const assert = require("node:assert/strict");
const { execFileSync, spawnSync } = require("node:child_process");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { renderJoin } = require("../../dist/lifecycle/join/render");
const { providerIdIn } = require("./registration");

const render = (request) =>
  renderJoin({
    ...{ name: "workers-x7k2q", version: "1.34.3", server: "https://10.0.0.1", token: "abcdef.0123456789abcdef" },
    caCertificate: fs.readFileSync(path.join(__dirname, "authority.pem"), "utf8"),
    labels: { "muster/machine": "workers-x7k2q" },
    taints: [{ key: "muster/joining", effect: "NoSchedule" }],
    ...request,
  }).userData;

describe("the provider id in a join", () => {
  const request = { join: { kubeadm: {} }, providerId: "cloud://{zone}/{instanceId}/{name}" };
  const metaData = { "instance-id": "i-1", "availability-zone": "west-1a" };

  it("is filled in on the machine, and left out when a part is missing", () => {
    assert.equal(providerIdIn(render(request), metaData), "cloud://west-1a/i-1/workers-x7k2q");
    assert.equal(providerIdIn(render(request), { "instance-id": "i-1" }), undefined);
  });

  it("gives way to the user's", () => {
    for (const kubelet of [{ flags: { "provider-id": "own" } }, { config: { providerID: "own" } }]) {
      assert.equal(providerIdIn(render({ ...request, kubelet }), metaData), undefined);
    }
  });

  it("holds nothing that a shell or systemd would read as code", () => {
    assert.equal(providerIdIn(render({ ...request, providerId: "azure:///größe(eu)" })), "azure:///größe(eu)");
    for (const providerId of ["a://$(id)", 'a://"', "a://%h", "a://{region}", "a:// b"]) {
      assert.throws(() => render({ ...request, providerId }), /its providerId .* may hold/);
    }
  });
});

describe("the user data for EKS, read by the real nodeadm", () => {
  const eks = { clusterName: "prod", serviceCidr: "10.100.0.0/16" };

  const NODE_CONFIG_PART = `import email, sys
[part] = [p for p in email.message_from_file(sys.stdin).walk() if p.get_content_type() == "application/node.eks.aws"]
print(part.get_payload())`;

  function configCheck(userData) {
    const folder = fs.mkdtempSync(path.join(os.tmpdir(), "muster-nodeadm-"));
    try {
      // From a file, nodeadm reads no MIME, so Python takes its part out.
      const nodeConfig = execFileSync("python3", ["-c", NODE_CONFIG_PART], { input: userData });
      fs.writeFileSync(path.join(folder, "user-data"), nodeConfig);
      // Without a source, nodeadm would ask the instance metadata service.
      const source = ["--config-source", `file://${folder}/user-data`];
      const { error, status, stderr } = spawnSync("nodeadm", ["config", "check", ...source], { encoding: "utf8" });
      assert.ifError(error);
      return { status, stderr };
    } finally {
      fs.rmSync(folder, { recursive: true });
    }
  }

  for (const [name, request] of Object.entries({
    "by itself": { join: { eks } },
    "with scripts and kubelet settings": {
      join: { eks: { ...eks, serviceCidr: "fd00::/108", before: ["echo 'żółw'"], after: ["true"] } },
      kubelet: { config: { maxPods: 60, evictionHard: { "memory.available": "5%" } }, flags: { v: "2" } },
    },
  })) {
    it(`passes \`config check\` ${name}`, () => {
      const { status, stderr } = configCheck(render(request));
      assert.equal(status, 0, stderr);
    });
  }

  it("fails it when it is damaged", () => {
    const userData = render({ join: { eks } });
    assert.notEqual(configCheck(userData.replace("kind: NodeConfig", "kind: Other")).status, 0);
    assert.notEqual(configCheck(userData.replace(/certificateAuthority: /, "$&not base64 ")).status, 0);
  });
});
