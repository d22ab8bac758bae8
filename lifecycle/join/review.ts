import type { InputFailure } from "../../inputs/parse.js";
import type { Log } from "../../support/log.js";
import type { JoinEndpoint } from "./discovery.js";
import { FIRST_WITHOUT_CRICTL, minorOf } from "./hostChecks.js";
import { installsK3s } from "./k3s.js";
import { kubeadmVersionFor } from "./kubeadmMethod.js";
import { unknownFields } from "../model/kubeletFields.js";
import type { JoinSettings } from "../model/joinSettings.js";

export interface JoinInputs {
  version: string;
  /** With the provider's default filled in. */
  join?: JoinSettings;
  inPlace: boolean;
}

/** The failures that the stored inputs did not have. The others are warnings, so that repair and destroy still work. */
function onlyNew(failures: InputFailure[], stored: InputFailure[], log: Log): InputFailure[] {
  const isStored = ({ property }: InputFailure) => stored.some((failure) => failure.property === property);
  for (const { property, reason } of failures.filter(isStored)) log.warn(`${property}: ${reason}.`);
  return failures.filter((failure) => !isStored(failure));
}

/** A kubelet ignores a key that it does not know. A newer one may know more than we do, so only a typo is refused. */
export function checkKubeletConfig(config: unknown, stored: unknown, log: Log): InputFailure[] {
  for (const { path, intended } of unknownFields(config)) {
    if (intended) continue;
    log.warn(
      `kubelet.config.${path} is not a KubeletConfiguration field that Muster knows. If the kubelet does not know it either, it is ignored.`,
    );
  }
  const misspelt = (of: unknown) =>
    unknownFields(of)
      .filter(({ intended }) => intended)
      .map(({ path, intended }) => ({
        property: `kubelet.config.${path}`,
        reason: `is not a KubeletConfiguration field, so the kubelet ignores it; write "${intended}"`,
      }));
  return onlyNew(misspelt(config), misspelt(stored), log);
}

/** What cannot work about a join, and would otherwise show only on a machine. */
export function checkJoin(
  inputs: JoinInputs,
  stored: JoinInputs | undefined,
  serverVersion: string,
  log: Log,
): InputFailure[] {
  return onlyNew(faultsOf(inputs, serverVersion), stored ? faultsOf(stored, serverVersion) : [], log);
}

function faultsOf(
  { version, join: { kubeadm, script } = {}, inPlace }: JoinInputs,
  serverVersion: string,
): InputFailure[] {
  const faults: InputFailure[] = [];
  const kubeadmVersion = kubeadm && kubeadmVersionFor(kubeadm, version, serverVersion);
  if (kubeadmVersion && minorOf(kubeadmVersion) < FIRST_WITHOUT_CRICTL) {
    const reason = `kubeadm ${kubeadmVersion} needs crictl, which Muster does not install; use kubeadm 1.${FIRST_WITHOUT_CRICTL} or later, or join.kubelet`;
    faults.push({ property: "join.kubeadm", reason });
  }
  if (!script || !installsK3s(script.template)) return faults;
  if (/--node-label[ =]+["']?\{\{ *labels *\}\}/.test(script.template)) {
    const reason = "k3s and RKE2 take one label for each --node-label; write --kubelet-arg=node-labels={{labels}}";
    faults.push({ property: "join.script.template", reason });
  }
  if (inPlace) {
    const reason =
      'inPlace replaces the binary of kubelet.service, which k3s and RKE2 do not have; use "replace", or join.k3s or join.rke2';
    faults.push({ property: "rollout.strategy", reason });
  }
  return faults;
}

/** Warns of an address that was found rather than given, and that is probably only of use to this computer. */
export function warnOfJoinAddress(join: JoinSettings | undefined, { server }: JoinEndpoint, log: Log): void {
  const [name, method] = Object.entries(join ?? {}).find(([, settings]) => settings) ?? [];
  if (!method || method.server || !URL.canParse(server)) return;
  if (join?.script && !/\{\{ *server *\}\}/.test(join.script.template)) return;
  const { hostname, pathname } = new URL(server);
  const isLoopback = /^(localhost|127(\.\d+){3}|0\.0\.0\.0|\[::1?\])$/.test(hostname);
  if (!isLoopback && pathname === "/") return;
  const wanted = join?.rke2 ? "a server's address, with port 9345," : "the API server's address";
  const kind = isLoopback ? "a loopback address" : "probably a proxy, such as Rancher's, that kubelets cannot use";
  log.warn(`Machines will join at ${server}, which is ${kind}. Set join.${name}.server to ${wanted} as they reach it.`);
}
