// What a reset unmounts and deletes of the kubelet's and the agents' state. It goes by name, since a parent folder may
// be, or link to, a disk that holds other things too: local volumes, containerd's store, seccomp profiles.
import { DISTRIBUTIONS } from "../../support/distributions.js";
import { AGENT_RUNTIME, agentStore } from "./k3sReset.js";

const inKubelet = (...names: string[]) => names.map((name) => `/var/lib/kubelet/${name}`).join(" ");

// The rest of plugins/ is the CSI drivers' own.
const FOLDERS = inKubelet(
  "pods",
  "plugins/kubernetes.io",
  "plugins_registry",
  "device-plugins",
  "pod-resources",
  "image_manager",
);
const FILES = inKubelet(
  "pki/kubelet*",
  "kubeconfig",
  "bootstrap-kubeconfig",
  "config.yaml",
  "instance-config.yaml",
  "kubeadm-flags.env",
  "*_manager_state",
  "*_pods_state",
);

const WITH_MOUNTS = [FOLDERS, inKubelet("plugins"), AGENT_RUNTIME, ...DISTRIBUTIONS.map(agentStore)].join(" ");

// A volume that is still mounted holds someone's data, so nothing is removed until none is. The two patterns find the
// volumes under any --root-dir. mountinfo has real paths, with octal escapes.
export const UNMOUNT_VOLUMES = String.raw`parents=$(readlink -m ${WITH_MOUNTS} | sed 's/\\/\\134/g; s/ /\\040/g')
mounts() {
  cut -d' ' -f5 /proc/self/mountinfo | LC_ALL=C sort -r | while read -r mount; do
    is_volume=
    case $mount in */pods/*-*-*-*-*/volume*/* | */plugins/kubernetes.io/*) is_volume=yes ;; esac
    for parent in $parents; do case $mount in "$parent"/*) is_volume=yes ;; esac; done
    [ -z "$is_volume" ] || printf '%s\n' "$mount"
  done
}
mounts | while read -r mount; do umount "$(printf %b "$(printf %s "$mount" | sed 's/\\/\\0/g')")" || true; done
left=$(mounts)
[ -z "$left" ] || { printf 'still mounted: %s\n' "$left" >&2; exit 1; }`;

/**
 * Defines `remove_folders`, which leaves a link or a mount point in place, and empty, and `remove_files`. Where a pod
 * has mounted a file that did not exist, the runtime has made an empty folder of that name.
 */
export const REMOVE_KUBELET_STATE = `remove_folders() {
  for each; do
    [ ! -d "$each" ] || find "$each/" -xdev -mindepth 1 -delete
    rmdir "$each" 2>/dev/null || true
  done
}
remove_files() {
  for each; do
    if [ -d "$each" ]; then rmdir "$each" 2>/dev/null || true; else rm -f "$each"; fi
  done
}
remove_folders ${FOLDERS}
remove_files ${FILES}
rmdir ${inKubelet("plugins", "pki", "checkpoints")} 2>/dev/null || true`;
