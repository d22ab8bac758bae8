// What a test host has on its disk beyond stock Debian: its identity, and what it takes to run Kubernetes nested.
const fs = require("node:fs");
const path = require("node:path");

// The kubelet sets these, and they are shared with the real machine. It is shown the values that it wants instead.
const SYSCTLS = {
  "vm/overcommit_memory": 1,
  "vm/panic_on_oom": 0,
  "kernel/panic": 10,
  "kernel/panic_on_oops": 1,
  "kernel/keys/root_maxkeys": 1000000,
  "kernel/keys/root_maxbytes": 25000000,
};

const INIT = `#!/bin/sh
set -e
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,rw /proc/sys/net
${Object.entries(SYSCTLS)
  .map(([key, value], index) => `echo ${value} >/run/sysctl${index}; mount --bind /run/sysctl${index} /proc/sys/${key}`)
  .join("\n")}
for hierarchy in $(findmnt -rn -t cgroup -o TARGET); do mount -o remount,bind,rw "$hierarchy"; done
mount --make-rshared /
for type in ed25519 ecdsa; do
  [ -e /etc/ssh/ssh_host_\${type}_key ] || ssh-keygen -q -t $type -N '' -f /etc/ssh/ssh_host_\${type}_key
done
exec /lib/systemd/systemd
`;

// containerd runs on the configuration that the join wrote, with three settings added.
const NESTED_CONTAINERD = String.raw`#!/bin/sh
sed '/^ *\[plugins."io.containerd.grpc.v1.cri"\]$/a restrict_oom_score_adj = true\ndisable_apparmor = true\ndisable_hugetlb_controller = true' \
  /etc/containerd/config.toml >/run/containerd.toml
exec containerd --config /run/containerd.toml
`;

// No datasource but the seed on the disk, so no metadata address is ever asked, and no module that touches disks.
const CLOUD_INIT = {
  datasource_list: ["NoCloud"],
  network: { config: "disabled" },
  cloud_init_modules: ["write-files"],
  cloud_config_modules: ["runcmd"],
  cloud_final_modules: ["scripts-user"],
};

function writeImage(root, { name, address, podRange, authorizedKey, aptUrl, imageArchive, userData, metaData }) {
  const write = (file, content, mode = 0o644) => {
    fs.mkdirSync(path.dirname(path.join(root, file)), { recursive: true });
    fs.writeFileSync(path.join(root, file), content, { mode });
  };
  write("usr/local/sbin/nested-init", INIT, 0o755);
  write("etc/hostname", `${name}\n`);
  write("etc/hosts", `127.0.0.1 localhost\n${address} ${name}\n`);
  write("root/.ssh/authorized_keys", `${authorizedKey}\n`, 0o600);
  write("etc/apt/sources.list", `deb [trusted=yes] ${aptUrl} ./\n`);
  write("etc/systemd/system.conf.d/nested.conf", "[Manager]\nDefaultTimeoutStopSec=2s\n");
  write("etc/systemd/journald.conf.d/nested.conf", "[Journal]\nReadKMsg=no\nStorage=volatile\n");
  write("usr/local/sbin/nested-containerd", NESTED_CONTAINERD, 0o755);
  write("opt/busybox.tar", fs.readFileSync(imageArchive));
  write(
    "etc/systemd/system/containerd.service.d/nested.conf",
    `[Service]
ExecStartPre=
ExecStart=
ExecStart=/usr/local/sbin/nested-containerd
ExecStartPost=ctr -n k8s.io images import /opt/busybox.tar
`,
  );
  const ipam = { type: "host-local", subnet: podRange, routes: [{ dst: "0.0.0.0/0" }] };
  write(
    "etc/cni/net.d/10-test.conflist",
    JSON.stringify({ cniVersion: "1.0.0", name: "test", plugins: [{ type: "ptp", ipam }] }),
  );
  // cloud-init's own search for a datasource reads this line as text.
  const cloudInit = Object.entries(CLOUD_INIT).map(([key, value]) => `${key}: ${JSON.stringify(value)}\n`);
  write("etc/cloud/cloud.cfg.d/99-test.cfg", cloudInit.join("").replace('["NoCloud"]', "[ NoCloud ]"));
  if (userData === undefined) return write("etc/cloud/cloud-init.disabled", "");
  write("var/lib/cloud/seed/nocloud/meta-data", JSON.stringify({ "instance-id": name, ...metaData }));
  write("var/lib/cloud/seed/nocloud/user-data", userData, 0o600);
}

module.exports = { writeImage };
