const assert = require("node:assert/strict");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { checkProvider, sampleRequest } = require("pulumi-muster/testing");
const { parseInputs } = require("../../dist/inputs/parse");
const { renderJoin } = require("../../dist/lifecycle/join/render");
const { createProvider } = require("../../dist/providers/ssh");
const { sshSettings } = require("../../dist/providers/ssh/settings");
const { eventually } = require("../support/eventually");
const { startHosts } = require("../support/hosts");
const { startLocalCluster } = require("../support/localCluster");

describe("the ssh provider, on real hosts", () => {
  const { signal } = new AbortController();
  const PASSWORD = `it's "a" $ecret`;
  let cluster, hosts, one, two, folder;

  before(async () => {
    folder = fs.mkdtempSync(path.join(os.tmpdir(), "muster-ssh-"));
    cluster = await startLocalCluster();
    hosts = await startHosts(cluster);
    [one, two] = await Promise.all(["one", "two"].map((name) => hosts.boot({ name })));
    await one.exec(`useradd -m -G sudo admin; useradd -m guest; cp -r /root/.ssh /home/admin/; chown -R admin /home/admin
      for user in admin guest; do printf '%s:%s\\n' $user "$(echo ${btoa(PASSWORD)} | base64 -d)"; done | chpasswd -c SHA512`);
  });
  after(async () => {
    await hosts?.stop();
    await cluster?.stop();
    fs.rmSync(folder, { recursive: true });
  });

  const provider = (settings, environment = cluster.environment) =>
    createProvider(
      parseInputs(sshSettings, { hosts: [one.entry], privateKey: hosts.privateKey, ...settings }),
      environment,
    );

  function request(script = "true", overrides = {}) {
    const sample = sampleRequest({ name: "one", ...overrides });
    return { ...sample, join: { ...sample.join, server: cluster.server, script } };
  }

  /** Makes a machine, hands it to `use`, and removes it again. */
  async function withMachine(ssh, wanted, use = () => {}) {
    const promise = await ssh.beginCreate(wanted, signal);
    try {
      return await use(await promise.wait(signal));
    } finally {
      await promise.cleanup(signal);
    }
  }

  const userOf = (ssh) => withMachine(ssh, request(), (machine) => ssh.run(machine, "id -un", signal));
  const refusal = (settings, expected) => assert.rejects(provider(settings).beginCreate(request(), signal), expected);

  it("passes the conformance suite", async () => {
    const report = await checkProvider({
      provider: () => provider({ hosts: [one.entry, two.entry] }),
      failNextCreate: () => one.exec("touch /run/fail"),
      request: (sample) => request("! rm /run/fail", sample),
    });
    assert.deepEqual(report.skipped, []);
  });

  describe("logging in", () => {
    it("takes a password, and answers sudo with it", async () => {
      assert.equal(await userOf(provider({ user: "admin", password: PASSWORD, privateKey: undefined })), "root\n");
    });

    it("takes a locked key from a file that was saved with CRLF", async () => {
      const key = await one.exec(`ssh-keygen -q -t ed25519 -a 1 -N phrase -f /run/key
        cat /run/key.pub >>/root/.ssh/authorized_keys; cat /run/key`);
      const privateKey = path.join(folder, "key");
      fs.writeFileSync(privateKey, `\uFEFF${key.replaceAll("\n", "\r\n")}`);
      assert.equal(await userOf(provider({ privateKey, passphrase: "phrase" })), "root\n");
      await assert.rejects(provider({ privateKey, passphrase: "wrong" }).describe(signal), /`privateKey`.*passphrase/);
    });

    it("takes a key from an agent", async () => {
      // The agent runs on a test host, in a folder that is bound to one out here.
      await two.exec(`ssh-agent -a /var/lib/containerd/agent >/dev/null 2>&1
        echo '${hosts.privateKey}' | SSH_AUTH_SOCK=/var/lib/containerd/agent ssh-add -q -`);
      const earlier = process.env.SSH_AUTH_SOCK;
      process.env.SSH_AUTH_SOCK = path.join(two.folder, "containerd/agent");
      try {
        assert.equal(await userOf(provider({ privateKey: undefined, agent: true })), "root\n");
      } finally {
        if (earlier === undefined) delete process.env.SSH_AUTH_SOCK;
        else process.env.SSH_AUTH_SOCK = earlier;
      }
    });

    it("goes through a bastion", async () => {
      const ssh = provider({ bastion: { address: two.address, hostKey: two.hostKey } });
      const from = await withMachine(ssh, request(), (machine) => ssh.run(machine, "echo $SSH_CLIENT", signal));
      assert.equal(from.split(" ")[0], two.address);
    });

    it("says why it cannot log in or become root", async () => {
      await refusal({ user: "guest" }, { code: "Login", message: /refuses to log guest in by publickey/ });
      await refusal({ user: "admin" }, /sudo asks for a password; set `sudoPassword`/);
      await refusal({ user: "admin", sudoPassword: "wrong" }, /sudo refuses the password/);
      await refusal({ user: "admin", sudo: false }, /cannot become root.*set sudo to true/);
    });
  });

  describe("host keys", () => {
    it("are taken from a hashed known_hosts, or as the fingerprint of any kind of key", async () => {
      const knownHosts = await one.exec(`ssh-keyscan -H -t ecdsa ${one.address} 2>/dev/null`);
      const hostKey = await one.exec("ssh-keygen -lf /etc/ssh/ssh_host_ecdsa_key.pub");
      assert.deepEqual(await provider({ knownHosts, hosts: [{ address: one.address }] }).list("a", signal), []);
      assert.deepEqual(await provider({ hosts: [{ address: one.address, hostKey }] }).list("a", signal), []);
    });

    it("that do not match stop a create and a delete, and leave the host unknown", async () => {
      const settings = { hosts: [{ ...one.entry, hostKey: two.hostKey }] };
      await refusal(settings, {
        code: "HostKey",
        message: /shows the host key SHA256:\S+, where SHA256:\S+ is expected/,
      });
      await assert.rejects(provider(settings).delete(request(), signal), { code: "HostKey" });
      assert.equal((await provider(settings).list("a", signal))[0].state, "unknown");
      await refusal(
        { bastion: { address: two.address, hostKey: one.hostKey } },
        /at the bastion: .* shows the host key/,
      );
    });
  });

  it("reports all preflight findings together and changes nothing", async () => {
    await two.exec(`mkdir -p /etc/kubernetes; touch /etc/kubernetes/kubelet.conf
      echo 'disabled_plugins = ["cri"]' >>/etc/containerd/config.toml; touch /run/mark`);
    const wanted = request("true", { name: "two" });
    wanted.join.server = `https://${one.address}:6443`;
    const create = (settings) => provider({ hosts: [two.entry], ...settings }).beginCreate(wanted, signal);
    await assert.rejects(
      create(),
      /- cluster: .*kubelet.conf exists\n- containerd: .*CRI.*\n- apiServer: it cannot reach/,
    );
    await assert.rejects(create({ ignorePreflight: ["containerd", "apiServer"] }), /join:\n- cluster: [^\n]*$/);
    await provider({ hosts: [two.entry] }).delete(wanted, signal);
    assert.equal(await two.exec("find /etc /var/lib/muster /opt /usr/local -newer /run/mark 2>/dev/null || true"), "");
    await two.exec("rm /etc/kubernetes/kubelet.conf; sed -i '$d' /etc/containerd/config.toml");
  });

  it("refuses a host of another pool or cluster", () =>
    withMachine(provider(), request(), async (machine) => {
      await refusal({}, { code: "Claimed", message: /belongs to another pool, as the machine one/ });
      const elsewhere = { cluster: { ...cluster.environment.cluster, uid: "another" } };
      await assert.rejects(provider({}, elsewhere).beginCreate(request(), signal), /a pool of another cluster/);
      await assert.rejects(provider().run({ ...machine, owner: "b" }, "true", signal), { code: "Claimed" });
    }));

  it("gives a free host to one of two pools that ask at once", async () => {
    const outcomes = await Promise.allSettled([1, 2].map(() => provider().beginCreate(request(), signal)));
    assert.deepEqual(outcomes.map(({ status }) => status).sort(), ["fulfilled", "rejected"]);
    await outcomes.find(({ value }) => value).value.cleanup(signal);
  });

  it("names the step that failed, hides the token, and repeats only what is left", async () => {
    const wanted = request();
    const script = {
      before: ["echo once >>/run/count"],
      template: "! grep -qsf - /proc/[0-9]*/cmdline <<<{{token}} || exit 9\necho using {{token}}\ntest -e /run/mended",
    };
    const { caCertificate } = cluster;
    wanted.join.script = renderJoin({ ...wanted, ...wanted.join, caCertificate, join: { script } }).script;
    const ssh = provider({ user: "admin", sudoPassword: PASSWORD });
    const message = new RegExp(`using ${wanted.join.token.slice(0, 6)}.\\[secret\\]\nmuster: step join failed`);
    await assert.rejects((await ssh.beginCreate(wanted, signal)).wait(signal), { code: "JoinFailed", message });
    assert.equal((await ssh.list(wanted.owner, signal))[0].state, "stopped");
    await one.exec("touch /run/mended");
    await withMachine(ssh, wanted, async () => {
      assert.equal(await one.exec("cat /run/count"), "once");
      assert.equal(
        await one.exec(`grep -rlF --exclude=join.log ${wanted.join.token} /var/lib/muster /run/muster* || true`),
        "",
      );
    });
  });

  it("stops a join that is still running when it is cleaned up", async () => {
    const wanted = request("sleep 987");
    const promise = await provider().beginCreate(wanted, signal);
    await eventually("the join runs", () => one.exec("pgrep -xf 'sleep 987'"));
    assert.equal((await provider().list(wanted.owner, signal))[0].state, "creating");
    await promise.cleanup(signal);
    assert.equal(await one.exec("pgrep -xf 'sleep 987' || true"), "");
  });

  it("resets a host without touching the data of a volume", async () => {
    const volume = "'/var/lib/kubelet/pods/a b/volume'";
    const join = `mkdir -p /var/lib/containerd/data ${volume}; echo kept >/var/lib/containerd/data/file
      mount --bind /var/lib/containerd/data ${volume}; touch /etc/cni/net.d/05-added.conf
      systemd-run -q --unit=user --working-directory=${volume} -p Type=exec sleep 1000`;
    const wanted = request(join);
    await (await provider().beginCreate(wanted, signal)).wait(signal);
    await assert.rejects(provider().delete(wanted, signal), /still mounted.*\n.*at step unmount-volumes/s);
    assert.equal((await provider().list(wanted.owner, signal))[0].state, "deleting");
    await provider({ resetCommands: ["systemctl stop user"] }).delete(wanted, signal);
    const left = await one.exec("cat /var/lib/containerd/data/file; ls -A /var/lib/kubelet; ls /etc/cni/net.d");
    assert.equal(left, "kept\n10-test.conflist");
  });

  it("restarts a host, and says what is wrong with a sick one", () =>
    withMachine(provider(), request(), async (machine) => {
      await one.exec("touch /run/before-restart");
      await provider().restart(machine, signal);
      assert.equal(await one.exec("ls /run/before-restart 2>/dev/null || true"), "");
      const sick = { status: "unhealthy", reason: "NotReady" };
      const health = await provider().onHealthCheck({ machine, signal }, async () => sick);
      assert.match(health.message, /^kubelet is not running/);
      assert.equal(health.status, "unhealthy");
    }));

  it("lists a dead host as unknown, and still removes it", async () => {
    const { entry } = await hosts.boot({ name: "doomed" });
    const settings = { hosts: [entry], connectTimeout: "500ms" };
    const wanted = request("true", { name: "doomed" });
    const machine = await (await provider({ hosts: [entry] }).beginCreate(wanted, signal)).wait(signal);
    const deadBastion = { ...settings, bastion: { address: one.address, port: 23, hostKey: one.hostKey } };
    await assert.rejects(provider(deadBastion).delete(machine, signal), { code: "Bastion" });
    await hosts.remove("doomed");
    assert.equal((await provider(settings).list(wanted.owner, signal))[0].state, "unknown");
    await assert.rejects(provider(settings).beginCreate(wanted, signal), { code: "Unreachable" });
    await provider(settings).delete(machine, signal);
  });
});
