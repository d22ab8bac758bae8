import { createHash } from "node:crypto";
import { InputError, type InputFailure } from "../../inputs/parse.js";
import type { KubeApi } from "../../kube/api.js";
import type { Log } from "../../support/log.js";
import { ChartSource } from "./chartSource.js";
import { parseDocuments } from "./helmYaml.js";
import { fingerprintOf, type History, type ReleaseName } from "./history.js";
import type { ChartReference } from "./pull.js";
import { Redactor } from "./redaction.js";
import { loadValues, type Path, type Values, type ValuesFile } from "./values.js";

/** What removing a release takes. It does not need the chart, which may be long gone. */
export interface ReleaseSettings extends ReleaseName {
  /** In milliseconds. */
  timeout: number;
  wait: boolean;
  beforeNodes: boolean;
}

export interface ReleaseSpec extends ReleaseSettings, ChartReference {
  values?: Values;
  valuesFiles?: string[];
  showValues?: boolean;
  /** The parts of this spec that Pulumi secrets feed. Absent where that was not recorded. */
  secretPaths?: Path[];
  adopt: boolean;
}

/** The cluster that a run works on. */
export interface Session {
  api: KubeApi;
  kubeconfig: string;
  log: Log;
  redactor: Redactor;
}

/** A release as the program wants it. */
export class WantedRelease {
  private readonly files: ValuesFile[];
  readonly chart: ChartSource;
  private identity?: Promise<unknown>;

  constructor(
    readonly spec: ReleaseSpec,
    signal: AbortSignal,
    readonly redactor = new Redactor(),
  ) {
    this.files = loadValues(spec.valuesFiles, spec.values);
    redactor.addValues(() => this.files.map(({ content }) => parseDocuments(content)));
    this.chart = new ChartSource(spec, signal, redactor);
  }

  /** The values files that are not valid text. They stand in the way of a new revision only. */
  get unreadable(): InputFailure[] {
    return this.files.flatMap(({ failure }) => failure ?? []);
  }

  get values(): ValuesFile[] {
    if (this.unreadable.length > 0) throw new InputError(this.unreadable);
    return this.files;
  }

  /** Changes when a new revision is due. Clusters store it, so another formula would upgrade every release. */
  async fingerprint(): Promise<string> {
    const material = [await (this.identity ??= this.chart.identity()), this.files.map(({ canonical }) => canonical)];
    return createHash("sha256").update(JSON.stringify(material)).digest("hex").slice(0, 32);
  }

  async isDeployedIn(history: History): Promise<boolean> {
    return history[0]?.status === "deployed" && fingerprintOf(history[0], history) === (await this.fingerprint());
  }
}

export const labelOf = ({ namespace, name }: ReleaseName) => `${namespace}/${name}`;

/** Which sequence installed a release. It lets a run take up what an interrupted one left. */
export const SEQUENCE_LABEL = "muster/sequence";

export const sequenceOf = (urn: string) => createHash("sha256").update(urn).digest("hex").slice(0, 16);
