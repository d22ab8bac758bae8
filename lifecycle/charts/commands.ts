import { HelmError, helmMajorVersion, type PrivateText, runHelm } from "./helm.js";
import { type History, lastGood, readHistory } from "./history.js";
import { objectsOf } from "./manifest.js";
import type { Redactor } from "./redaction.js";
import type { ReleaseSettings, Session, WantedRelease } from "./release.js";

const HISTORY_KEPT = 10;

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
  const { api, kubeconfig, redactor } = session;
  const { signal } = api.options;
  const isHelm3 = (await helmMajorVersion(signal)) === 3;
  const flags = [`--timeout=${release.timeout}ms`, ...(what.flags ?? [])];
  if (!what.hooks) flags.push("--no-hooks");
  if (what.wait) flags.push(isHelm3 ? "--wait" : "--wait=legacy");
  if (what.verb === "upgrade" || what.verb === "rollback") flags.push(`--history-max=${HISTORY_KEPT}`);
  // Server-side apply would refuse to overwrite a field that someone has edited by hand.
  if (!isHelm3 && what.verb !== "uninstall") flags.push("--server-side=false");
  try {
    await runHelm({ args: argsOf(release, [what.verb, ...flags], what.operand, what.values), kubeconfig, signal });
  } catch (error) {
    if (!(error instanceof HelmError)) throw error;
    // The chart may have made up Secret data, which only the revision that just failed holds.
    learnValues(redactor, await readHistory(api.with({ retryTimeoutMs: 5000 }), release).catch(() => []));
    throw error.reworded(redactor.withoutValues(error.message));
  }
}

/** Helm and the API server quote what a release had before as readily as what it is given now. */
export function learnValues(redactor: Redactor, history: History): void {
  for (const revision of new Set([...history.slice(0, 2), lastGood(history)])) {
    if (!revision) continue;
    redactor.addValues(() => revision.record.config);
    redactor.addObjects(() => [...revision.objects, ...revision.hooks]);
  }
}

/** The chart's objects and hooks as YAML. Templates see the session's cluster, if Helm can check them against it. */
export async function render(
  wanted: WantedRelease,
  session: Session | undefined,
  flags: string[],
  signal: AbortSignal,
  values: PrivateText[] = wanted.values,
): Promise<string> {
  const path = await wanted.chart.path();
  const template = (more: string[], kubeconfig?: string) => {
    const args = argsOf(wanted.spec, ["template", "--skip-tests", ...flags, ...more], path, values);
    return runHelm({ args, kubeconfig, signal });
  };
  const inCluster = async ({ api, kubeconfig }: Session) => {
    const validate = (await helmMajorVersion(signal)) === 3 ? ["--validate"] : [];
    return template(["--dry-run=server", ...validate], kubeconfig).catch(async (error: unknown) => {
      if (!(error instanceof HelmError)) throw error;
      // The cluster may lack a CRD that this chart or an earlier one brings.
      return template([`--kube-version=${await api.serverVersion()}`]);
    });
  };
  const manifest = await (session ? inCluster(session) : template([])).catch(redacting(wanted));
  wanted.redactor.addObjects(() => objectsOf(manifest));
  return manifest;
}

/** The chart's Chart.yaml, or the files in its `crds/` folders. */
export async function showChart(wanted: WantedRelease, part: "chart" | "crds", signal: AbortSignal): Promise<string> {
  return runHelm({ args: ["show", part, "--", await wanted.chart.path()], signal }).catch(redacting(wanted));
}

function redacting({ redactor }: WantedRelease): (error: unknown) => never {
  return (error) => {
    throw error instanceof HelmError ? error.reworded(redactor.withoutValues(error.message)) : error;
  };
}

function argsOf({ name, namespace }: ReleaseSettings, command: string[], operand?: string, values: PrivateText[] = []) {
  const valueArgs = values.flatMap((file) => ["--values", file]);
  return [...command, `--namespace=${namespace}`, ...valueArgs, "--", name, ...(operand ? [operand] : [])];
}
