const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { createHash, randomBytes, X509Certificate } = require("node:crypto");
const path = require("node:path");
const { rootCertificates } = require("node:tls");
const { gunzipSync } = require("node:zlib");
const fc = require("fast-check");
const { parse } = require("yaml");
const { InputError, parseInputs } = require("../../dist/inputs/parse");
const { renderJoin } = require("../../dist/lifecycle/join/render");
const { joinSettings, kubeletSettings } = require("../../dist/lifecycle/model/joinSettings");
const { quote } = require("../../dist/lifecycle/join/shell");
const { condaPrefix } = require("../../dist/providers/local/conda");

const TOKEN = "abcdef.0123456789abcdef";
const CA = new X509Certificate(rootCertificates[0]).toString();
const EKS = { clusterName: "prod", serviceCidr: "10.100.0.0/16" };

const render = (join, { kubelet, ...overrides } = {}) =>
  renderJoin({
    join: parseInputs(joinSettings, join),
    kubelet: kubelet && parseInputs(kubeletSettings, kubelet),
    name: "workers-x7k2q",
    version: "1.34.3",
    server: "https://10.0.0.1:6443",
    caCertificate: CA,
    token: TOKEN,
    labels: { "muster/machine": "workers-x7k2q", blank: "" },
    taints: [{ key: "muster/new", effect: "NoSchedule" }],
    ...overrides,
  });

const sh = (script, ...options) => execFileSync("sh", options, { input: script, encoding: "utf8" });

/** What the script writes to a file, as a real shell reads the quoting. */
function written(script, file) {
  const end = script.indexOf(` | put ${file}`);
  assert.notEqual(end, -1, `the script writes no ${file}`);
  return sh(script.slice(script.lastIndexOf("printf %s ", end), end));
}

const kubeadmConfig = (...parameters) => written(render(...parameters).script, "/run/muster-kubeadm.json");

describe("rendering a join", () => {
  for (const [method, settings] of Object.entries({ kubelet: {}, kubeadm: {}, script: { template: "x {{token}}" } })) {
    it(`${method}: is a script of under 10 KB, with the token only in the arguments of shell built-ins`, () => {
      const join = { [method]: { ...settings, before: ["echo 'a"], after: ["echo b"] } };
      const { userData } = render(join);
      sh(userData, "-n");
      assert.equal(userData, render(join).script);
      assert.ok(userData.length < 10_000, `${userData.length} bytes`);
      assert.deepEqual(
        userData.match(new RegExp(`.*${TOKEN}`, "g")).map((line) => /^(printf|once) /.test(line)),
        [true],
      );
      assert.match(userData, /begin before-1\n.*begin join\n.*begin after-1\n/s);
    });
  }

  it("quotes any text as one word", async () => {
    const unit = fc.constantFrom(..."'\"\\$`!#*~ \n\t;&|(){}a-=é");
    const texts = await fc.sample(fc.string({ unit }), { seed: 6, numRuns: 500 });
    assert.deepEqual(
      sh(`printf '%s\\0' ${texts.map(quote).join(" ")}`)
        .split("\0")
        .slice(0, -1),
      texts,
    );
  });

  it("takes the endpoint from the method, in any usual spelling", () => {
    const other = `${rootCertificates[1]}\n`;
    const wanted = render({ kubelet: {} }, { server: "https://api.example:443", caCertificate: other });
    for (const caCertificate of [btoa(other), other.replaceAll("\n", "\r\n  ")]) {
      assert.deepEqual(render({ kubelet: { server: "api.example:443/", caCertificate } }), wanted);
    }
    assert.throws(() => render({ kubelet: { caCertificate: "ca.crt" } }), /join.kubelet.caCertificate: expected/);
  });

  it("compresses a long script, and refuses one that still does not fit", () => {
    const { userData, script } = render({ kubelet: { before: ["echo many words\n".repeat(2000)] } });
    assert.ok(userData.length < 16_384);
    assert.equal(gunzipSync(Buffer.from(/printf %s (\S+)/.exec(userData)[1], "base64")).toString(), script);
    const tooLong = () => render({ kubelet: { before: [randomBytes(16_000).toString("hex")] } });
    assert.throws(tooLong, (error) => error instanceof InputError && /limit is 16384/.test(error.message));
  });

  it("kubelet: lays the user's configuration over its own", () => {
    const kubelet = { config: { authentication: { anonymous: { enabled: false } }, cgroupDriver: "cgroupfs" } };
    const { script } = render({ kubelet: {} }, { kubelet, clusterDns: ["10.96.0.10"] });
    const config = JSON.parse(written(script, "/var/lib/kubelet/config.yaml"));
    assert.deepEqual(Object.keys(config.authentication), ["x509", "anonymous"]);
    assert.deepEqual([config.cgroupDriver, config.clusterDNS], ["cgroupfs", ["10.96.0.10"]]);
  });

  describe("kubeadm", () => {
    for (const [version, apiVersion] of Object.entries({ "1.30.5": "v1beta3", "1.31.0": "v1beta4" })) {
      it(`${version} gets a ${apiVersion} configuration that kubeadm accepts`, async () => {
        const input = kubeadmConfig({ kubeadm: {} }, { version }).replace("@NODE@", "node");
        assert.equal(JSON.parse(input).apiVersion, `kubeadm.k8s.io/${apiVersion}`);
        const kubeadm = path.join(await condaPrefix("kubernetes-node", "1.33.4"), "bin/kubeadm");
        const validate = `cat | ${quote(kubeadm)} config validate --config /dev/stdin`;
        assert.equal(execFileSync("sh", ["-c", validate], { input, encoding: "utf8", stdio: "pipe" }), "ok\n");
      });
    }

    it("pins every authority of a bundle", () => {
      const config = JSON.parse(kubeadmConfig({ kubeadm: {} }, { caCertificate: CA + rootCertificates[1] }));
      const pins = rootCertificates.slice(0, 2).map((input) => {
        const key = execFileSync("sh", ["-c", "openssl x509 -pubkey -noout | openssl pkey -pubin -outform der"], {
          input,
        });
        return `sha256:${createHash("sha256").update(key).digest("hex")}`;
      });
      assert.deepEqual(config.discovery.bootstrapToken.caCertHashes, pins);
    });

    it("is of the control plane's version when the kubelet trails it", () => {
      const versions = (kubeadm, overrides) => render({ kubeadm }, overrides).script.match(/(?<=^provide \w+ )\S+/gm);
      assert.deepEqual(versions({}, { version: "1.32.1", serverVersion: "v1.34.2+vendor" }), ["1.32.1", "1.34.2"]);
      assert.deepEqual(versions({}, { serverVersion: "v1.34.9" }), ["1.34.3", "1.34.3"]);
      assert.deepEqual(versions({ kubeadmVersion: "v1.35" }), ["1.34.3", "1.35"]);
      assert.throws(() => versions({ kubeadmVersion: "1.33.0" }), /kubeadmVersion: kubeadm 1.33.0 joins .* not 1.34.3/);
    });
  });

  describe("eks", () => {
    // Python's parser is the one that cloud-init uses.
    const PARSE = `import email, json, sys
message = email.message_from_bytes(sys.stdin.buffer.read())
print(json.dumps([[part.get_content_type(), part.get_payload(decode=True).decode()] for part in message.get_payload()]))`;
    const partsOf = ({ userData }) => JSON.parse(execFileSync("python3", ["-c", PARSE], { input: userData }));

    it("is a NodeConfig with no token", () => {
      const kubelet = { config: { maxPods: 58, providerID: "on" }, flags: { "--v": 2 } };
      const rendered = render({ eks: EKS }, { kubelet, token: undefined });
      const [[type, body], ...others] = partsOf(rendered);
      assert.deepEqual([type, others], ["application/node.eks.aws", []]);
      assert.deepEqual(parse(body, { version: "1.1" }), {
        apiVersion: "node.eks.aws/v1alpha1",
        kind: "NodeConfig",
        spec: {
          cluster: {
            name: "prod",
            apiServerEndpoint: "https://10.0.0.1:6443",
            certificateAuthority: btoa(CA),
            cidr: "10.100.0.0/16",
          },
          kubelet: {
            config: kubelet.config,
            flags: [
              "--node-labels=blank=,muster/machine=workers-x7k2q",
              "--register-with-taints=muster/new:NoSchedule",
              "--v=2",
            ],
          },
        },
      });
      assert.equal(written(rendered.script, "/etc/eks/muster.yaml"), body.replace("---\n", ""));
    });

    it("carries commands in a part of their own", () => {
      const [, [type, script]] = partsOf(render({ eks: { ...EKS, before: ["echo é"], after: ["echo later"] } }));
      assert.equal(type, "text/x-shellscript");
      assert.match(script, /once 'echo é'.*echo later.*systemd-run/s);
      sh(script, "-n");
    });

    it("refuses a flag that nodeadm would split", () => {
      assert.throws(
        () => render({ eks: EKS }, { kubelet: { flags: { a: "b --c" } } }),
        /kubelet.flags\["a"\]: nodeadm/,
      );
    });
  });

  describe("script", () => {
    const filled = (template, overrides) => render({ script: { template, raw: true } }, overrides).userData;

    it("fills placeholders in, and leaves other braces alone", () => {
      assert.equal(
        filled("\uFEFF{{name}} {{ version }} {{labels}} {{taints}}\r\n{{.Id}} \\{{end}}"),
        "workers-x7k2q 1.34.3 blank=,muster/machine=workers-x7k2q muster/new:NoSchedule\n{{.Id}} {{end}}",
      );
      const flags = { a: "it's $(b)" };
      assert.equal(sh(filled("printf %s {{kubeletFlags}}", { kubelet: { flags } })), "--a=it's $(b)");
    });

    it("passes cloud-config on as it is", () => {
      const template = "#cloud-config\nhostname: {{name}}\n";
      assert.equal(render({ script: { template } }).userData, "#cloud-config\nhostname: workers-x7k2q\n");
      assert.throws(() => render({ script: { template, after: ["x"] } }), /join.script.after: cannot be added/);
    });

    it("refuses a misspelt placeholder, a value that is not plain, and kubelet settings that go nowhere", () => {
      assert.throws(() => filled("{{tokne}}"), /unknown placeholder {{tokne}}; accepted: name, /);
      assert.throws(() => filled("{{labels}}", { labels: { a: "$(b)" } }), /would read as code/);
      assert.throws(() => filled("x", { kubelet: { config: { maxPods: 1 } } }), /kubelet.config: would have no effect/);
    });
  });
});

describe("join and kubelet settings", () => {
  it("gain no defaults, since they are part of the revision", () => {
    for (const join of [{ kubelet: {} }, { kubeadm: {} }, { eks: EKS }, { script: { template: "x" } }]) {
      assert.deepEqual(parseInputs(joinSettings, join), join);
    }
    assert.deepEqual(parseInputs(kubeletSettings, {}), {});
  });

  it("name what is wrong", () => {
    const refused = (schema, value, message) => assert.throws(() => parseInputs(schema, value), message);
    refused(joinSettings, { kubelet: {}, kubeadm: {} }, /exactly one of kubelet, kubeadm, eks, k3s, rke2, script/);
    refused(joinSettings, { kubeadm: { mirror: "https://me:pw@example.com" } }, /kubeadm.mirror: .*no password/);
    refused(joinSettings, { eks: { ...EKS, serviceCidr: "10.0.0.1" } }, /eks.serviceCidr: expected an address range/);
    refused(kubeletSettings, { flags: { "--node-labels": "a=b" } }, /cannot be set here: use `labels`/);
    refused(kubeletSettings, { config: { "max-pods": 1 } }, /field such as "maxPods"/);
  });
});
