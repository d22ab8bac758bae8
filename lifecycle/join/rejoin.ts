import type { MachineInfo, MachineProvider } from "../../providers/contract.js";
import type { Clock } from "../../support/clock.js";
import { limiter } from "../../support/concurrency.js";
import { abridged } from "../../support/log.js";
import { type K3sJoin, k3sJoinOf } from "../model/joinSettings.js";
import { callProvider } from "../model/providerCall.js";
import { containerdCheck, crictlCheck, joinCgroupCheck } from "./hostChecks.js";
import { mirrorOf, PROGRAM_FOLDERS } from "./install.js";
import { releaseCommands } from "./k3sRelease.js";
import { kubeadmVersionFor } from "./kubeadmMethod.js";
import type { JoinRequest } from "./request.js";
import { DOWNLOADS, PRELUDE, quote, RELEASES } from "./shell.js";

/** As many as a bastion's sshd lets log in together. */
const MOST_CHECKS_AT_ONCE = 8;
/** Longer than curl's tries at a mirror that does not answer. */
const CHECK_TIMEOUT_MS = 300_000;

/**
 * A script that prints why a host that is a Node now could not join again with these settings, or nothing. It only
 * reads. There is none for a method whose needs are not known.
 */
export function rejoinScript(request: JoinRequest): string | undefined {
  const { kubeadm, kubelet } = request.join;
  const k3s = k3sJoinOf(request.join);
  const method = k3s?.settings ?? kubeadm ?? kubelet;
  if (!method) return undefined;
  const { functions, programs, downloads } = k3s ? agentNeeds(request, k3s) : kubeletNeeds(request);
  // The user's commands may install a program, or open the way to the mirror.
  const checks = method.before?.length ? [`(${downloads}) 2>&1 | grep 'does not exist'`] : [...programs, downloads];
  return `${PRELUDE}
${functions}
(
${[joinCgroupCheck(request), ...checks].join("\n")}
) 2>&1 | sed 's/^/muster: unfit: /'
`;
}

/** Shell: checks of what a host has installed, a check of what it would download, and the functions that they call. */
interface Needs {
  programs: string[];
  downloads: string;
  functions: string;
}

const locating = (command: string) => `said=$(${command} 2>&1) || fail "$(echo "$said" | tail -n 1)"`;

function agentNeeds({ version }: JoinRequest, k3s: K3sJoin): Needs {
  return {
    programs: [],
    downloads: `is_version "$(agent_path)" ${quote(version)} || ${locating("locate_release")}`,
    functions: `${DOWNLOADS}\n${releaseCommands(k3s, version)}`,
  };
}

function kubeletNeeds(request: JoinRequest): Needs {
  const { kubeadm, kubelet } = request.join;
  const kubeadmVersion = kubeadm && kubeadmVersionFor(kubeadm, request.version, request.serverVersion);
  return {
    programs: [containerdCheck(request), crictlCheck(kubeadmVersion, request)],
    downloads: [
      `available kubelet ${quote(request.version)}`,
      ...(kubeadmVersion ? [`available kubeadm ${quote(kubeadmVersion)}`] : []),
    ].join("; "),
    functions: `mirror=${quote(mirrorOf(kubeadm ?? kubelet))}
${RELEASES}
available() {
  for folder in ${PROGRAM_FOLDERS}; do ! is_version $folder/$1 $2 || return 0; done
  ${locating("locate $1 $2")}
}`,
  };
}

/** Throws if any of these machines could not join again. One that does not answer tells us nothing, and passes. */
export async function requireRejoinable(
  scope: { clock: Clock; signal: AbortSignal },
  request: JoinRequest,
  provider: MachineProvider,
  machines: MachineInfo[],
): Promise<void> {
  const script = rejoinScript(request);
  if (!script) return;
  const limit = limiter(MOST_CHECKS_AT_ONCE);
  const findings = await Promise.all(
    machines.map(async (info) => {
      const check = () => callProvider(scope, CHECK_TIMEOUT_MS, async (signal) => provider.run?.(info, script, signal));
      const finding = /^muster: unfit: (.*)/m.exec(
        (await limit(check).catch(() => scope.signal.throwIfAborted())) ?? "",
      );
      return finding ? [`${info.name}: ${finding[1]}`] : [];
    }),
  );
  if (findings.flat().length === 0) return;
  const problem = "The pool has no surge, and these hosts could not join again after their reset. No Node was drained.";
  throw new Error(`${problem}\n  ${abridged(findings.flat(), 5, "\n  ")}`);
}
