import type { Distribution } from "../../support/distributions.js";
import type { K3sJoin } from "../model/joinSettings.js";
import { quote } from "./shell.js";

// A k3s release has the program itself, and one of RKE2 an archive of /usr/local.
const ASSETS = {
  k3s: "case $arch in amd64) asset=k3s ;; arm) asset=k3s-armhf ;; *) asset=k3s-$arch ;; esac",
  rke2: "asset=rke2.linux-$arch.tar.gz",
};

/** A version without a suffix stands for its first release. */
export function releaseOf({ suffix }: Distribution, version: string): string {
  return version.includes("+") ? version : `${version}${suffix}1`;
}

/**
 * `agent_path`, the program that the agent's service runs; `locate_release`, which sets `$url` and `$sum`; and
 * `fetch_program FILE`, which leaves RKE2's archive in `FILE.asset`. They need `DOWNLOADS`.
 */
export function releaseCommands({ distribution, settings }: K3sJoin, version: string): string {
  const { name, title, service } = distribution;
  const mirror = (settings.mirror ?? distribution.mirror).replace(/\/+$/, "");
  const release = releaseOf(distribution, version);
  return String.raw`agent_path() { systemctl show -p ExecStart --value ${service} | sed -n 's/^{ path=\([^ ]*\) .*/\1/p' | tail -n 1; }
locate_release() {
  case $(uname -m) in x86_64) arch=amd64 ;; aarch64) arch=arm64 ;; arm*) arch=arm ;; *) arch=$(uname -m) ;; esac
  ${ASSETS[name]}
  release=${quote(`${mirror}/v${encodeURIComponent(release)}`)}
  url=$release/$asset
  sums=$(get "$release/sha256sum-$arch.txt") || no_release "${title} v${release}" "$release/sha256sum-$arch.txt"
  sum=$(echo "$sums" | while read -r sum file; do [ "$file" != "$asset" ] || echo "$sum"; done)
  [ -n "$sum" ] || fail "$release/sha256sum-$arch.txt has no checksum for $asset"
}
fetch_program() {
  locate_release
  get_verified "$1.asset"
  ${name === "k3s" ? 'mv -f "$1.asset" "$1"' : 'tar -xzOf "$1.asset" bin/rke2 >"$1"'}
  chmod 755 "$1"
  is_version "$1" ${quote(release)} || { rm -f "$1" "$1.asset"; fail "$url does not run here as ${title} v${release}"; }
}`;
}
