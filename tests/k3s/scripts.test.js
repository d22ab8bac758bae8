const assert = require("node:assert/strict");
const { spawnSync } = require("node:child_process");
const { createHash, X509Certificate } = require("node:crypto");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { rootCertificates } = require("node:tls");
const { parse } = require("yaml");
const { parseInputs } = require("../../dist/inputs/parse");
const { renderJoin } = require("../../dist/lifecycle/join/render");
const { joinSettings, kubeletSettings } = require("../../dist/lifecycle/model/joinSettings");
const { resetScript } = require("../../dist/providers/ssh/reset");
const { releaseFiles } = require("./standIns");

const CA = new X509Certificate(rootCertificates[0]).toString();
const CA_HASH = createHash("sha256").update(CA).digest("hex");
const TOKEN = "abcdef.0123456789abcdef";
const ODD = `a 'b' "c" $(touch x) \`d\` %s \\n, #e: {f}\n\u0085\u2028\u007f é`;

describe("the steps of a k3s or RKE2 join, in a folder", () => {
  let root;
  beforeEach(() => (root = fs.mkdtempSync(path.join(os.tmpdir(), "muster-k3s-"))));
  afterEach(() => fs.rmSync(root, { recursive: true }));

  const read = (file) => fs.readFileSync(path.join(root, file), "utf8");
  function write(file, content) {
    fs.mkdirSync(path.dirname(path.join(root, file)), { recursive: true });
    fs.writeFileSync(path.join(root, file), content, { mode: 0o755 });
  }

  const render = (join, { kubelet, ...overrides } = {}) =>
    renderJoin({
      ...{ name: "workers-x7k2q", version: "1.34.3", server: "https://10.0.0.1:6443", caCertificate: CA, token: TOKEN },
      join: parseInputs(joinSettings, join),
      kubelet: kubelet && parseInputs(kubeletSettings, kubelet),
      labels: { "muster/machine": "workers-x7k2q", blank: "" },
      taints: [{ key: "muster/joining", effect: "NoSchedule" }],
      ...overrides,
    }).script;

  /** Runs all but the last step, which starts the service. */
  function run(script, { machine = "x86_64", server = false } = {}) {
    const program = /systemctl -q enable (\w+)-agent/.exec(script)[1];
    const standIns = `uname() { echo ${machine}; }; mountpoint() { false; }; iptables() { true; }
      systemctl() { case $* in show*) echo "{ path=/usr/local/bin/${program} ; }" ;; *is-enabled*) ${server} ;; esac; }`;
    write("run/systemd/system/.keep", "");
    write("usr/local/sbin/cloud-init", "#!/bin/sh\necho 4711");
    return inFolder(`${standIns}\n${script.slice(0, script.indexOf("begin join\n"))}`);
  }

  function inFolder(script) {
    const moved = script.replace(/(?<![\w.}-])\/(etc|var|run|usr\/local)\b/g, `${root}$&`);
    return spawnSync("sh", { input: moved, encoding: "utf8", cwd: root });
  }

  function mirrorWith(version, faults) {
    for (const [name, content] of Object.entries(releaseFiles(version, faults))) {
      write(`mirror/${version}/${name}`, content);
    }
    return `file://${root}/mirror/`;
  }

  for (const [program, version, machine, architecture] of [
    ["k3s", "v1.34.3+k3s1", "x86_64", "amd64"],
    ["k3s", "v1.34.3+k3s1", "aarch64", "arm64"],
    ["k3s", "v1.34.3+k3s1", "armv7l", "arm"],
    ["rke2", "v1.34.3+rke2r1", "aarch64", "arm64"],
  ]) {
    it(`installs ${program} on ${machine}, and not again`, () => {
      const script = render({ [program]: { mirror: mirrorWith(version, { architecture }) } });
      assert.equal(run(script, { machine }).stderr, "");
      assert.ok(read(`usr/local/bin/${program}`).includes(version));
      fs.rmSync(path.join(root, "mirror"), { recursive: true });
      assert.equal(run(script, { machine }).status, 0);
    });
  }

  it("installs nothing that misses its checksum", () => {
    const { stderr } = run(
      render({ rke2: { mirror: mirrorWith("v1.34.3+rke2r1", { damaged: true, architecture: "amd64" }) } }),
    );
    assert.match(stderr, /rke2.linux-amd64.tar.gz does not match its checksum\nmuster: step install failed/);
    assert.deepEqual(fs.readdirSync(path.join(root, "usr/local/bin")), []);
  });

  it("writes the user's text as it is, and the provider id that cloud-init knows", () => {
    const mirror = mirrorWith("v1.34.3+k3s1", { architecture: "amd64" });
    const config = { "kube-proxy-arg": [ODD, "b=c"], selinux: true, v: 2 };
    const kubelet = { flags: { "root-dir": ODD }, config: { staticPodURL: ODD } };
    const script = render({ k3s: { mirror, config } }, { kubelet, providerId: "hcloud://{instanceId}" });
    assert.equal(run(script).stderr, "");
    const text = read("etc/rancher/k3s/config.yaml.d/zz-muster.yaml");
    assert.match(text, /^[\n -~é]+$/);
    assert.deepEqual(parse(text, { version: "1.1" }), {
      ...{ "kube-proxy-arg": [ODD, "b=c"], selinux: "true", v: "2", server: "https://10.0.0.1:6443" },
      "token-file": `${root}/etc/rancher/k3s/muster-token`,
      "node-taint+": ["muster/joining:NoSchedule"],
      "kubelet-arg+": ["node-labels=muster/machine=workers-x7k2q", "node-labels=blank=", `root-dir=${ODD}`],
    });
    assert.deepEqual(parse(read("etc/rancher/k3s/config.yaml.d/zz-muster-node.yaml")), {
      "node-name": "workers-x7k2q",
      "kubelet-arg+": ["provider-id=hcloud://4711"],
    });
    assert.equal(parse(read("var/lib/rancher/k3s/agent/etc/kubelet.conf.d/50-muster.conf")).staticPodURL, ODD);
  });

  it("pins the cluster's CA in every token, which only a shell built-in gets as an argument", () => {
    const own = `K10${"a".repeat(64)}::node:pw`;
    for (const [agentToken, written] of [
      [undefined, `K10${CA_HASH}::${TOKEN}`],
      ["p:w\n", `K10${CA_HASH}::node:p:w`],
      ["K10::node:pw", `K10${CA_HASH}::node:pw`],
      ["ghijkl.0123456789abcdef", `K10${CA_HASH}::ghijkl.0123456789abcdef`],
      [own, own],
    ]) {
      const script = render({ rke2: { agentToken } });
      assert.deepEqual(script.match(/.*K10.*/g), [`printf %s ${written} | put /etc/rancher/rke2/muster-token 600`]);
      assert.ok(script.length < 10_000, `${script.length} bytes`);
    }
  });

  for (const [what, file, content, message] of [
    ["an agent", "var/lib/rancher/rke2/agent/kubelet.kubeconfig", "", /already belongs to a cluster/],
    ["another data-dir", "etc/rancher/k3s/config.yaml.d/a.yaml", "data-dir: /data", /needs the default data-dir/],
    ["a server", "server", "", /set up as a server/],
  ]) {
    it(`changes nothing on a machine that has ${what}`, () => {
      write(file, content);
      const { stderr } = run(render({ k3s: { mirror: `file://${root}` } }), { server: file === "server" });
      assert.match(stderr, message);
      assert.match(stderr, /step check failed/);
    });
  }

  for (const [program, state] of [
    ["k3s", "is-enabled k3s"],
    ["rke2", "is-active rke2-server"],
  ]) {
    it(`does not reset a ${program} agent that has become a server`, () => {
      write("var/lib/muster/ssh/claim", "pool a");
      write(`etc/rancher/${program}/config.yaml.d/zz-muster.yaml`, "");
      const script = resetScript({ owner: "pool", name: "a" }, ["echo resetting"]);
      const firstSteps = script.slice(0, script.indexOf("step='stop-agent'"));
      const resetWhere = (state) => inFolder(`systemctl() { [ "$*" = "-q ${state}" ]; }\n${firstSteps}`);
      const { stdout, stderr } = resetWhere(state);
      assert.match(stderr, /has become a server.*failed at step check/s);
      assert.equal(stdout, "");
      assert.equal(resetWhere(`is-active ${program}-agent`).stdout, "resetting\n");
    });
  }

  it("refuses an address behind a proxy", () => {
    const server = "https://rancher.test/k8s/clusters/c-1";
    assert.throws(() => render({ k3s: {} }, { server }), /join.k3s.server: .*no path/);
  });
});
