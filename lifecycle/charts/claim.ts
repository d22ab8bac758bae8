// Whether a release in the cluster is this resource's to change.
import { InputError } from "../../inputs/parse.js";
import type { History, ReleaseName, Revision } from "./history.js";
import { labelOf, type ReleaseSpec, SEQUENCE_LABEL } from "./release.js";

/** Which Pulumi resource has it now. After a replacement or an adoption, the old one's delete leaves it alone. */
export const HOLDER_LABEL = "muster/holder";
/** Where that resource's state lives. Stacks of one name in two backends have the same URNs, and so the same sequences. */
export const BACKEND_LABEL = "muster/backend";

export interface Claim {
  sequence: string;
  holder: string;
  /** Whether Pulumi's state already has this release. */
  isKnown: boolean;
  /** Where the state lives, if that can be told. */
  backend?: string;
  /** Where it lived at the release's last update, if that was recorded. */
  storedBackend?: string;
}

function isInOtherBackend({ labels }: Revision, { backend }: Claim): boolean {
  return backend !== undefined && (labels[BACKEND_LABEL] ?? backend) !== backend;
}

/** Whether this stack's sequence made the revision, and not its namesake in another backend. */
export function isOfSequence(revision: Revision, claim: Claim): boolean {
  const { [SEQUENCE_LABEL]: sequence, [HOLDER_LABEL]: holder } = revision.labels;
  return sequence === claim.sequence && (holder === claim.holder || !isInOtherBackend(revision, claim));
}

export function checkClaim(spec: ReleaseSpec, [latest]: History, claim: Claim): void {
  if (!latest || latest.status === "uninstalled") return;
  const { [SEQUENCE_LABEL]: sequence, [HOLDER_LABEL]: holder } = latest.labels;
  if (holder === claim.holder) return requireLiveCopy(spec, latest, claim);
  if (isOfSequence(latest, claim)) return;
  // `adopt` is no consent here, since both stacks are likely to run the same program.
  if (sequence === claim.sequence) throw namesakeError(spec);
  if (spec.adopt || (claim.isKnown && !sequence)) return;
  const { name, version } = latest.record.chart.metadata;
  const whose = sequence ? "belongs to another ChartSequence" : "was not installed by Muster";
  const reason = `release ${labelOf(spec)} (${name} ${version}) already exists and ${whose}. Set adopt to true to take it over, or choose another name`;
  throw new InputError([{ property: "adopt", reason }]);
}

/** An exported state has the same ids in both backends. The copy that was left behind is still where it was written. */
export function requireLiveCopy(release: ReleaseName, held: Revision, claim: Claim): void {
  const { backend, storedBackend = backend } = claim;
  if (storedBackend !== backend || !isInOtherBackend(held, claim)) return;
  throw new Error(
    `This stack has moved to another Pulumi backend or organisation, and has updated ${labelOf(release)} from there. ` +
      `Nothing was changed. Run pulumi there, and remove this copy with pulumi stack rm --force. To move back, import ` +
      `that stack's state here. If that state is lost, ${forgetBackend(release)}`,
  );
}

export function namesakeError(release: ReleaseName): Error {
  return new Error(
    `Release ${labelOf(release)} belongs to a stack of the same name in another Pulumi backend or organisation. Nothing ` +
      `was changed. Rename this chart. If that stack has moved here, import its state and run pulumi up without ` +
      `--replace or a change of namespace. If its state is lost, or this is that stack, ${forgetBackend(release)}`,
  );
}

function forgetBackend({ name, namespace }: ReleaseName): string {
  return `run this and try again: kubectl label secret --namespace ${namespace} --selector owner=helm,name=${name} ${BACKEND_LABEL}-`;
}
