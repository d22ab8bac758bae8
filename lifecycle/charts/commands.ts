import { HelmError, helmMajorVersion, type PrivateText, runHelm } from "./helm.js";
import type { ReleaseSettings, Session, WantedRelease } from "./release.js";
import { withoutValues } from "./values.js";
import { hasWorker } from "./workers.js";

const HISTORY_KEPT = 10;

/** Whether pods are waited for. Without that, nothing may wait for a hook's pod either. */
export async function podsCanRun({ api }: Session, { beforeNodes }: ReleaseSettings): Promise<boolean> {
  return !beforeNodes || (await hasWorker(api));
}

export interface Change {
  verb: "install" | "upgrade" | "rollback" | "uninstall";
  wait: boolean;
  hooks: boolean;
  /** The chart's path, or the revision to go back to. */
  operand?: string;
  flags?: string[];
  values?: PrivateText[];
}

/** Runs a Helm command that changes a release, so that Helm 3 and 4 do the same. */
export async function change(session: Session, release: ReleaseSettings, what: Change): Promise<void> {
  const { signal } = session.api.options;
  const isHelm3 = (await helmMajorVersion(signal)) === 3;
  const flags = [`--timeout=${release.timeout}ms`, ...(what.flags ?? [])];
  if (!what.hooks) flags.push("--no-hooks");
  if (what.wait) flags.push(isHelm3 ? "--wait" : "--wait=legacy", "--wait-for-jobs");
  if (what.verb === "upgrade" || what.verb === "rollback") flags.push(`--history-max=${HISTORY_KEPT}`);
  // Server-side apply would refuse to overwrite a field that someone has edited by hand.
  if (!isHelm3 && what.verb !== "uninstall") flags.push("--server-side=false");
  await helmOn(release, [what.verb, ...flags], what.operand, what.values ?? [], session.kubeconfig, signal);
}

/** The chart's objects and hooks as YAML. Templates see the session's cluster, if Helm can check them against it. */
export async function render(
  wanted: WantedRelease,
  session: Session | undefined,
  flags: string[],
  signal: AbortSignal,
): Promise<string> {
  const path = await wanted.chart.path();
  const template = (more: string[], kubeconfig?: string) =>
    helmOn(wanted.spec, ["template", "--skip-tests", ...flags, ...more], path, wanted.values, kubeconfig, signal);
  if (!session) return template([]);
  const validate = (await helmMajorVersion(signal)) === 3 ? ["--validate"] : [];
  return template(["--dry-run=server", ...validate], session.kubeconfig).catch(async (error: unknown) => {
    if (!(error instanceof HelmError)) throw error;
    // The cluster may lack a CRD that this chart or an earlier one brings.
    return template([`--kube-version=${await session.api.serverVersion()}`]);
  });
}

async function helmOn(
  { name, namespace }: ReleaseSettings,
  command: string[],
  operand: string | undefined,
  values: PrivateText[],
  kubeconfig: string | undefined,
  signal: AbortSignal,
): Promise<string> {
  const valueArgs = values.flatMap((file) => ["--values", file]);
  const args = [...command, `--namespace=${namespace}`, ...valueArgs, "--", name, ...(operand ? [operand] : [])];
  try {
    return await runHelm({ args, kubeconfig, signal });
  } catch (error) {
    throw error instanceof HelmError ? error.reworded(withoutValues(error.message, values, [name, namespace])) : error;
  }
}
