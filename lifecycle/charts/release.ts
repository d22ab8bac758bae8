import { createHash } from "node:crypto";
import { InputError } from "../../inputs/parse.js";
import type { KubeApi } from "../kube/api.js";
import type { Log } from "../log.js";
import { ChartSource } from "./chartSource.js";
import type { PrivateText } from "./helm.js";
import { fingerprintOf, type History, type ReleaseName } from "./history.js";
import type { ChartReference } from "./pull.js";
import { loadValues } from "./values.js";

/** What removing a release takes. It does not need the chart, which may be long gone. */
export interface ReleaseSettings extends ReleaseName {
  /** In milliseconds. */
  timeout: number;
  wait: boolean;
  beforeNodes: boolean;
}

export interface ReleaseSpec extends ReleaseSettings, ChartReference {
  values?: Record<string, unknown>;
  valuesFiles?: string[];
  adopt: boolean;
}

/** The cluster that a run works on. */
export interface Session {
  api: KubeApi;
  kubeconfig: string;
  log: Log;
}

/** A release as the program wants it. */
export class WantedRelease {
  readonly values: PrivateText[];
  readonly chart: ChartSource;
  private identity?: Promise<unknown>;

  constructor(
    readonly spec: ReleaseSpec,
    signal: AbortSignal,
  ) {
    this.values = loadValues(spec.valuesFiles, spec.values);
    this.chart = new ChartSource(spec, signal);
  }

  /** Changes when a new revision is due. Clusters store it, so another formula would upgrade every release. */
  async fingerprint(): Promise<string> {
    const material = [await (this.identity ??= this.chart.identity()), this.values.map(({ content }) => content)];
    return createHash("sha256").update(JSON.stringify(material)).digest("hex").slice(0, 32);
  }

  async isDeployedIn(history: History): Promise<boolean> {
    return history[0]?.status === "deployed" && fingerprintOf(history[0], history) === (await this.fingerprint());
  }
}

export const labelOf = ({ namespace, name }: ReleaseName) => `${namespace}/${name}`;

/** Which sequence installed a release. It lets a run take up what an interrupted one left. */
export const SEQUENCE_LABEL = "muster/sequence";
/** Which Pulumi resource has it now. After a replacement or an adoption, the old one's delete leaves it alone. */
export const HOLDER_LABEL = "muster/holder";

export interface Claim {
  sequence: string;
  holder: string;
  /** Whether Pulumi's state already has this release. */
  isKnown: boolean;
}

export const sequenceOf = (urn: string) => createHash("sha256").update(urn).digest("hex").slice(0, 16);

export function checkClaim(spec: ReleaseSpec, [latest]: History, claim: Claim): void {
  if (!latest || latest.status === "uninstalled" || spec.adopt) return;
  const { [SEQUENCE_LABEL]: sequence, [HOLDER_LABEL]: holder } = latest.labels;
  if (sequence === claim.sequence || holder === claim.holder || (claim.isKnown && !sequence)) return;
  const { name, version } = latest.record.chart.metadata;
  const whose = sequence ? "belongs to another ChartSequence" : "was not installed by Muster";
  const reason = `release ${labelOf(spec)} (${name} ${version}) already exists and ${whose}. Set adopt to true to take it over, or choose another name`;
  throw new InputError([{ property: "adopt", reason }]);
}
