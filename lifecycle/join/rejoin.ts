import type { MachineInfo, MachineProvider } from "../../providers/contract.js";
import type { Clock } from "../../support/clock.js";
import { limiter } from "../../support/concurrency.js";
import { abridged } from "../../support/log.js";
import { callProvider } from "../model/providerCall.js";
import { containerdCheck, crictlCheck, joinCgroupCheck } from "./hostChecks.js";
import { mirrorOf, PROGRAM_FOLDERS } from "./install.js";
import { kubeadmVersionFor } from "./kubeadmMethod.js";
import type { JoinRequest } from "./request.js";
import { PRELUDE, quote, RELEASES } from "./shell.js";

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
  const method = kubeadm ?? kubelet;
  if (!method) return undefined;
  const kubeadmVersion = kubeadm && kubeadmVersionFor(kubeadm, request.version, request.serverVersion);
  const downloads = [
    `available kubelet ${quote(request.version)}`,
    ...(kubeadmVersion ? [`available kubeadm ${quote(kubeadmVersion)}`] : []),
  ].join("; ");
  // The user's commands may install a program, or open the way to the mirror.
  const checks = method.before?.length
    ? [`(${downloads}) 2>&1 | grep 'does not exist'`]
    : [containerdCheck(request), crictlCheck(kubeadmVersion, request), downloads];
  return `${PRELUDE}
mirror=${quote(mirrorOf(method))}
${RELEASES}
available() {
  for folder in ${PROGRAM_FOLDERS}; do ! is_version $folder/$1 $2 || return 0; done
  said=$(locate $1 $2 2>&1) || fail "$(echo "$said" | tail -n 1)"
}
(
${[joinCgroupCheck(request), ...checks].join("\n")}
) 2>&1 | sed 's/^/muster: unfit: /'
`;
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
