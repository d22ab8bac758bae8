import * as pulumi from "@pulumi/pulumi";
import { UNKNOWN } from "../../inputs/parse.js";
import { BOOTSTRAP_CHART, chartSequenceInputs, type ReleaseSummary } from "../../resources/release/inputs.js";
import type { ChartSequenceArgs } from "../args.js";
import { type Child, createChild, kubeconfigAfter } from "../child.js";
import { blaming, checkEarly } from "../earlyCheck.js";
import { type ForwardedOptions, forwardOptions, type Route, withInheritedRetention } from "../resourceOptions.js";
import { formerNames } from "./aliases.js";
import { routeToRelease } from "./optionPaths.js";
import { type Position, predecessorsOf } from "./order.js";
import { type ChartFields, type Outline, whenOutlined } from "./outline.js";
import { withSecrets } from "./secrecy.js";

type Release = Child<{ release: ReleaseSummary }>;

/** Helm releases, installed and upgraded in order and removed in reverse. */
export class ChartSequence extends pulumi.ComponentResource {
  /** The releases, in the sequence's order. */
  readonly releases: pulumi.Output<ReleaseSummary[]>;
  /** The kubeconfig at the chosen context. It resolves once every release is ready. */
  readonly kubeconfig: pulumi.Output<string>;
  private readonly children?: pulumi.Output<Release[]>;
  readonly #optionsFor: (route: Route) => ForwardedOptions;
  readonly #formerNames: string[];

  constructor(name: string, args: ChartSequenceArgs, options?: pulumi.ComponentResourceOptions) {
    super("muster:index:ChartSequence", name, {}, withInheritedRetention(options));
    const check = (inputs: unknown) => blaming(this, name, () => checkEarly(chartSequenceInputs, inputs));
    check(args);
    this.#optionsFor = forwardOptions(this, chartSequenceInputs, options);
    this.#formerNames = formerNames(name, options);
    // A chart that is an Output reaches its release field by field, which would let an unknown key slip by.
    pulumi.output(args.charts).apply((charts) => check({ charts }));
    this.children = whenOutlined(args, (outline, fields) =>
      blaming(this, name, () => this.declareReleases(name, args, outline, fields)),
    );

    this.releases = this.children.apply((children) => pulumi.all(children.map((child) => child.release)));
    // A URN resolves when its release is ready, like an id, but is also known in the preview of a new release. So
    // adding a chart does not show everything downstream as changing.
    const ready = this.children.apply((children) => pulumi.all(children.map((child) => child.urn)));
    this.kubeconfig = pulumi.all([kubeconfigAfter([], args), ready]).apply(([kubeconfig]) => kubeconfig);
    this.registerOutputs({ releases: this.releases, kubeconfig: this.kubeconfig });
  }

  /** `dependsOn` waits for this, and so covers releases that are declared late. */
  protected override async initialize(): Promise<undefined> {
    // This is called from the base constructor, before `children` is set.
    await Promise.resolve();
    // Unlike `apply`, this also settles for an Output that stays unknown.
    if (this.children) await pulumi.isSecret(this.children).catch(() => {});
    return undefined;
  }

  private declareReleases(name: string, args: ChartSequenceArgs, outline: Outline, fields: ChartFields[]): Release[] {
    checkEarly(chartSequenceInputs, { charts: outline.charts.map((chart) => ({ ...chart, chart: UNKNOWN })) });
    const positions = outline.charts as Position[];
    const predecessors = predecessorsOf(positions, outline.hasBootstrap);
    const { kubeconfig, context, beforeNodes, bootstrap } = args;
    const sequenceAliases = this.#formerNames.length > 0 ? this.#formerNames : undefined;
    const releases = new Map<string, Release>();

    const declare = (chartName: string, own: ChartFields) => {
      // The first release previews the removal of those that are no longer listed.
      const chartNames = releases.size === 0 ? positions.map((chart) => chart.name) : undefined;
      const inputs = { kubeconfig, context, beforeNodes, chartNames, sequenceAliases, ...withSecrets(own) };
      const dependsOn = (predecessors.get(chartName) ?? []).flatMap((earlier) => releases.get(earlier) ?? []);
      const route = routeToRelease(positions.findIndex((chart) => chart.name === chartName));
      const options = { ...this.#optionsFor(route), parent: this, dependsOn };
      releases.set(chartName, createChild("Release", `${name}/${chartName}`, inputs, ["release"], options));
    };
    if (outline.hasBootstrap) declare(BOOTSTRAP_CHART, { bootstrap });
    // The order lives in the dependencies alone, so changing it changes no release.
    for (const [index, chart] of positions.entries()) declare(chart.name, { ...fields[index], needs: undefined });
    if (releases.size === 0) {
      const options = { parent: this, protect: false, retainOnDelete: false };
      createChild("EmptySequence", name, { kubeconfig, context }, [], options);
    }
    return [...releases.values()];
  }
}
