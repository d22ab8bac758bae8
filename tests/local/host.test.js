const assert = require("node:assert/strict");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { checkInputs } = require("../../dist/inputs/parse");
const { createProvider } = require("../../dist/providers/local");
const { requireHost } = require("../../dist/providers/local/localCluster");
const {
  logFile,
  pidFile,
  pidOf,
  startDaemon,
  stopDaemon,
  untilReady,
} = require("../../dist/providers/local/host/daemon");
const { findOnPath, kubernetesProgram } = require("../../dist/providers/local/host/programs");
const { localSettings } = require("../../dist/providers/local/settings");
const { kwokProgram } = require("../../dist/providers/local/simulation/kwok");
const { handler } = require("../../dist/resources/localCluster/handler");

describe("the host of a LocalCluster", () => {
  const { signal } = new AbortController();
  const [realEnvironment, realPlatform] = [{ ...process.env }, process.platform];
  let folder;

  const install = (name, script) =>
    fs.writeFileSync(path.join(folder, name), `#!/bin/sh\n${script}\n`, { mode: 0o755 });

  /** An empty cache, and nothing on PATH but these and what a test installs. */
  function bareHost(...programs) {
    for (const name of programs) fs.symlinkSync(findOnPath(name), path.join(folder, name));
    Object.assign(process.env, { PATH: folder, MUSTER_CACHE: path.join(folder, "cache") });
  }

  beforeEach(() => (folder = fs.mkdtempSync(path.join(os.tmpdir(), "muster-host-"))));

  afterEach(() => {
    for (const name of Object.keys(process.env)) delete process.env[name];
    Object.assign(process.env, realEnvironment);
    Object.defineProperty(process, "platform", { value: realPlatform });
    fs.rmSync(folder, { recursive: true });
  });

  it("must be Linux", async () => {
    Object.defineProperty(process, "platform", { value: "darwin" });
    await assert.rejects(handler.check({ simulated: true }, { signal }), /needs Linux, and this is darwin/);
  });

  it("is told every program that it lacks, and their packages", async () => {
    bareHost("unshare", "nsenter", "mount", "tar");
    process.env.CNI_PATH = folder;
    const { message } = await requireHost({ simulated: false }, signal).catch((error) => error);
    assert.match(message, /containerd, containerd-shim-runc-v2, ctr, (runc, )?busybox on PATH/);
    assert.ok(message.includes(`the CNI plugins ptp, host-local, loopback in ${folder}`), message);
    assert.match(message, /apt-get install containerd (runc )?busybox-static containernetworking-plugins\)/);
  });

  it("is told when its busybox needs libraries", async () => {
    fs.symlinkSync(findOnPath("tar"), path.join(folder, "busybox"));
    process.env.PATH = `${folder}:${process.env.PATH}`;
    await assert.rejects(requireHost({ simulated: false }, signal), /need a static busybox/);
  });

  it("uses a program on PATH only at the wanted version, and otherwise needs micromamba", async () => {
    bareHost("flock", "sh", "rm");
    install("kubelet", "echo Kubernetes v1.34.12");
    for (const version of ["1.34", "1.34.12"]) {
      assert.equal(await kubernetesProgram("kubelet", version, signal), path.join(folder, "kubelet"));
    }
    await assert.rejects(kubernetesProgram("kubelet", "1.34.1", signal), {
      message: "Cannot install kubernetes-node 1.34.1 from conda-forge: micromamba is not on PATH",
    });
  });

  it("says that a version does not exist", async () => {
    await assert.rejects(kubernetesProgram("kubelet", "1.34.33", signal), {
      message: "Version 1.34.33 of kubernetes-node does not exist on conda-forge",
    });
  });

  it("needs kwok or Go for simulated machines, and passes on what Go says", async () => {
    bareHost("flock", "sh", "rm", "tail");
    await assert.rejects(kwokProgram(signal), /need kwok 0\.8\.0 on PATH or at .*cache\/bin\/kwok-0\.8\.0, or Go/);
    install("go", "echo the proxy is away; exit 1");
    await assert.rejects(kwokProgram(signal), { message: "Cannot build kwok 0.8.0 with Go: the proxy is away" });
  });

  it("starts a daemon once, without the user's environment", async () => {
    const daemon = { folder, name: "sleeper" };
    process.env.CLOUD_PASSWORD = "hunter2";
    const start = () => startDaemon(daemon, ["sh", "-c", "env; exec sleep 60"]);
    await start();
    const pid = pidOf(daemon);
    await start();
    assert.equal(pidOf(daemon), pid);
    await untilReady([daemon], () => fs.readFileSync(logFile(daemon), "utf8").includes("PATH="), signal);
    assert.doesNotMatch(fs.readFileSync(logFile(daemon), "utf8"), /hunter2/);
    await stopDaemon(daemon);
    assert.equal(pidOf(daemon), undefined);
  });

  it("does not take a later process with the same number for its daemon", async () => {
    const [daemon, stale] = ["sleeper", "stale"].map((name) => ({ folder, name }));
    await startDaemon(daemon, ["sleep", "60"]);
    const fields = fs.readFileSync(pidFile(daemon), "utf8").split(" ");
    for (const [index, value] of Object.entries({ 0: "another-boot", 22: "1" })) {
      fs.writeFileSync(pidFile(stale), fields.with(index, value).join(" "));
      await stopDaemon(stale);
      assert.ok(pidOf(daemon));
    }
    await stopDaemon(daemon);
  });

  it("shows the end of the log of a daemon that exits", async () => {
    const daemon = { folder, name: "etcd" };
    await startDaemon(daemon, ["sh", "-c", "echo no space left; exit 1"]);
    await assert.rejects(
      untilReady([daemon], () => false, signal),
      { message: "etcd exited. Its log ends:\nno space left" },
    );
  });

  it("does not answer for another cluster's machines with an empty list", async () => {
    const provider = createProvider({}, { cluster: { uid: "elsewhere", server: "https://cluster.invalid" } });
    await assert.rejects(provider.list("owner", signal), /needs the kubeconfig of a LocalCluster.*cluster\.invalid/);
  });

  it("names a bad input", async () => {
    const failures = [
      ...(await handler.check({ version: 1.3, simulate: true }, { signal })),
      ...checkInputs(localSettings, { zones: ["a b"], simulated: { boot: 5 } }),
    ];
    assert.deepEqual(
      failures.map(({ property }) => property),
      ["version", "simulate", "zones[0]", "simulated.boot"],
    );
  });
});
