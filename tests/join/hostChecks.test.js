// Parts of the join script in a real shell, with functions standing in for the programs that they call.
const assert = require("node:assert/strict");
const { spawnSync } = require("node:child_process");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { APT_INSTALL } = require("../../dist/lifecycle/join/containerd");
const { HAS_CGROUP_V2 } = require("../../dist/lifecycle/join/hostChecks");
const { rejoinScript } = require("../../dist/lifecycle/join/rejoin");
const { PRELUDE } = require("../../dist/lifecycle/join/shell");
const { machineScript } = require("../../dist/lifecycle/upgrade/machineScript");

const sh = (input) => spawnSync("sh", { input, encoding: "utf8" });

describe("installing packages", () => {
  /** apt fails with this message until `until` seconds have been slept. */
  const install = (message, until) =>
    sh(`${PRELUDE}
now=0 packages=" conntrack"
date() { echo $now; }
sleep() { now=$((now + $1)); }
has() { true; }
dpkg() { [ $now -ge ${until} ]; }
apt() { [ $now -ge ${until} ] || { echo "E: ${message}" >&2; return 100; }; }
alias apt-get=apt
trap 'echo "after $now"' EXIT
${APT_INSTALL}`);
  const seconds = ({ stdout }) => Number(/after (\d+)/.exec(stdout)[1]);
  const LOCKED = "Could not get lock /var/lib/dpkg/lock-frontend. It is held by process 7 (unattended-upgr)";

  it("waits for a lock for ten minutes", () => {
    assert.equal(install(LOCKED, 590).status, 0);
    const tooLong = install(LOCKED, 9000);
    assert.deepEqual([tooLong.status, tooLong.stderr, seconds(tooLong)], [1, "cannot install conntrack\n", 600]);
  });

  it("gives up on another error within three", () => {
    assert.equal(install("Temporary failure resolving", 60).status, 0);
    const failed = install("Unable to locate package conntrack", 9000);
    assert.equal(failed.status, 1);
    assert.match(failed.stdout, /Unable to locate/);
    assert.ok(seconds(failed) < 180);
  });
});

describe("what keeps a host from joining again", () => {
  let mirror;
  before(() => {
    mirror = fs.mkdtempSync(path.join(os.tmpdir(), "muster-mirror-"));
    const architecture = process.arch === "x64" ? "amd64" : process.arch;
    for (const version of ["1.30.5", "1.34.9", "1.35.0", "1.38.0"]) {
      const folder = path.join(mirror, `v${version}/bin/linux`, architecture);
      fs.mkdirSync(folder, { recursive: true });
      for (const name of ["kubelet", "kubeadm"]) fs.writeFileSync(path.join(folder, `${name}.sha256`), "0");
    }
  });
  after(() => fs.rmSync(mirror, { recursive: true }));

  function findings(version, { method = "kubelet", settings, cgroup = 2, containerd = "v2.2.0", ...request } = {}) {
    const join = { [method]: { mirror: `file://${mirror}`, ...settings } };
    const script = rejoinScript({ version, join, ...request })
      .replaceAll(HAS_CGROUP_V2, `[ ${cgroup} = 2 ]`)
      .replace("has crictl", "false");
    const { status, stdout } = sh(`containerd() { echo containerd example ${containerd} abc; }\n${script}`);
    assert.equal(status, 0);
    return stdout.replace("muster: unfit: ", "");
  }

  it("is a version that does not exist", () => {
    assert.equal(findings("1.34.9"), "");
    for (const options of [{}, { settings: { before: ["true"] } }]) {
      assert.match(findings("1.34.33", options), /^Kubernetes 1.34.33 does not exist at the mirror: .*kubelet.sha256/);
    }
    assert.match(findings("1.29"), /^Kubernetes 1.29 does not exist at the mirror: .*stable-1.29.txt/);
    assert.match(findings("1.34.9", { method: "kubeadm", serverVersion: "v1.35.77" }), /1.35.77 does not exist/);
  });

  it("is cgroup v1 from 1.35, unless the kubelet and kubeadm are told to accept it", () => {
    const allowed = { cgroup: 1, kubelet: { config: { failCgroupV1: false } } };
    const ignoring = { method: "kubeadm", settings: { ignorePreflightErrors: ["systemverification"] } };
    assert.match(findings("1.35.0", { cgroup: 1 }), /^kubelet 1.35.0 does not start on cgroup v1/);
    assert.match(findings("1.35.0", { cgroup: 1, ...ignoring }), /does not start on cgroup v1/);
    assert.match(findings("1.35.0", { ...allowed, method: "kubeadm" }), /needs SystemVerification/);
    assert.equal(findings("1.34.9", { cgroup: 1 }), "");
    assert.equal(findings("1.35.0"), "");
    assert.equal(findings("1.35.0", allowed), "");
    assert.equal(findings("1.35.0", { cgroup: 1, failCgroupV1: false, ...ignoring }), "");
  });

  it("is containerd 1.x from 1.38, unless the user's commands may replace it", () => {
    for (const containerd of ["1.6.20~ds1", "v1.7.27"]) {
      assert.match(findings("1.38.0", { containerd }), /needs containerd 2.0 or later/);
    }
    assert.equal(findings("1.38.0"), "");
    assert.equal(findings("1.35.0", { containerd: "1.6.20" }), "");
    assert.equal(findings("1.38.0", { containerd: "1.6.20", settings: { before: ["upgrade containerd"] } }), "");
  });

  it("is a missing crictl before kubeadm 1.31", () => {
    assert.match(findings("1.30.5", { method: "kubeadm" }), /^kubeadm 1.30.5 needs crictl/);
    assert.equal(findings("1.30.5"), "");
  });
});

describe("an in-place upgrade to 1.35 on cgroup v1", () => {
  it("is refused with a way out that needs no new machine", () => {
    const order = { nodeName: "a", version: "1.35.0", kubeadmVersion: "", mirror: "", ignorePreflightErrors: [] };
    const check = /^check_cgroups\(\).*/m.exec(machineScript(order))[0].replaceAll("'\\''", "'");
    const { status, stderr } = sh(`${PRELUDE}
accepts_cgroup_v1() { false; }
${check.replace(HAS_CGROUP_V2, "false")}
check_cgroups`);
    assert.equal(status, 1);
    assert.match(stderr, /set failCgroupV1: false in the ConfigMap kube-system\/kubelet-config, .* kubelet's conf/);
  });
});
