import { containerdCheck } from "./hostChecks.js";
import type { JoinRequest } from "./request.js";
import type { JoinMethod } from "../model/joinSettings.js";
import { quote } from "./shell.js";
import type { Step } from "./steps.js";

/** How long another program, such as unattended-upgrades at first boot, may hold a lock of apt or dpkg. */
const LOCK_SECONDS = 600;

// containerd 2 converts this version of the format by itself.
function containerdConfig(sandboxImage?: string): string {
  const cri = 'plugins."io.containerd.grpc.v1.cri"';
  return `version = 2
[${cri}]
${sandboxImage ? `sandbox_image = "${sandboxImage}"\n` : ""}[${cri}.cni]
bin_dir = "/opt/cni/bin"
[${cri}.containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
[${cri}.containerd.runtimes.runc.options]
SystemdCgroup = true
`;
}

// A configuration that someone wrote is kept. The package's own has the wrong cgroup driver and folder for plugins, and
// that of an earlier join may name another sandbox image.
function configure(sandboxImage: string | undefined): string {
  return `config=/etc/containerd/config.toml
wanted=${quote(containerdConfig(sandboxImage))}
if [ ! -e $config ] || [ "$(sed /^sandbox_image/d $config)" = "$(echo "$wanted" | sed /^sandbox_image/d)" ] ||
  dpkg-query -Wf '\${Conffiles}\\n' 'containerd*' 2>/dev/null | grep -qF "$config $(md5sum <$config | cut -c-32)"; then
  printf %s "$wanted" | put $config
  systemctl try-restart containerd 2>/dev/null || true
fi`;
}

/** Installs `$packages`. Only `apt-get install` waits for a lock, so the two commands before it may fail. */
export const APT_INSTALL = `has apt-get || fail "install these in the image, or use Debian or Ubuntu:$packages"
deadline=$(($(date +%s) + ${LOCK_SECONDS})) failures=0
until said=$(
  export DEBIAN_FRONTEND=noninteractive LC_ALL=C
  exec 2>&1 </dev/null
  dpkg --force-confold --configure -a || true
  apt-get -qq update || true
  apt-get -qqy --no-install-recommends -o DPkg::Lock::Timeout=60 -o Dpkg::Options::=--force-confold install $packages
); do
  echo "$said"
  case $said in *"Could not get lock"*) ;; *) failures=$((failures + 1)) ;; esac
  [ $failures -lt 6 ] && [ "$(date +%s)" -lt $deadline ] || fail "cannot install$packages"
  sleep $((2 + failures * 7))
done`;

// Flannel, among others, calls these without installing them. Its Node would turn Ready and start no pod.
const FIND_PLUGINS = `for plugin in bridge host-local loopback portmap; do
  [ -x /opt/cni/bin/$plugin ] || [ -x /usr/lib/cni/$plugin ] || [ -x /usr/libexec/cni/$plugin ] ||
    { packages="$packages containernetworking-plugins"; break; }
done`;

export function containerdStep(request: JoinRequest, { sandboxImage, cniPlugins = true }: JoinMethod<"kubelet">): Step {
  return {
    name: "containerd",
    commands: `${configure(sandboxImage)}
packages=
has containerd || packages=" containerd"
${cniPlugins ? FIND_PLUGINS : ""}
has curl || packages="$packages curl ca-certificates"
for tool in iptables conntrack; do has $tool || ! has apt-get || packages="$packages $tool"; done
if [ -n "$packages" ]; then
${APT_INSTALL}
fi
${containerdCheck(request)}
mkdir -p /opt/cni/bin
for plugin in /usr/lib/cni/* /usr/libexec/cni/*; do
  [ ! -f "$plugin" ] || [ -e "/opt/cni/bin/\${plugin##*/}" ] || { put "/opt/cni/bin/\${plugin##*/}" 755 <"$plugin"; }
done
systemctl -q enable --now containerd`,
  };
}
