import type { V1Condition } from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import { defineKind, type KubeObject, nameOf } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";

export const MESH_NAMESPACE = "istio-system";
/** Which Pulumi resource has the revision now. After a replacement, the old one's delete leaves it alone. */
export const HOLDER_ANNOTATION = "muster/holder";
const CNI_LABEL = "mesh.cloud.google.com/managed-cni-enabled";
const VPC_ANNOTATION = "mesh.cloud.google.com/vpcsc";

export interface MeshSpec {
  mode: "automatic" | "revision";
  channel?: "rapid" | "regular" | "stable";
  multiclusterMode?: "manual" | "connected";
  cni?: boolean;
  vpcServiceControls?: boolean;
  createNamespace?: boolean;
  /** In milliseconds. */
  timeout: number;
}

export interface ControlPlaneRevision extends KubeObject {
  spec?: { type?: string; channel?: string };
  status?: { conditions?: Partial<V1Condition>[] };
}

export const Revisions = defineKind<ControlPlaneRevision>("mesh.cloud.google.com/v1beta1", "ControlPlaneRevision");

export function revisionNameOf({ channel = "regular" }: MeshSpec): string {
  return channel === "regular" ? "asm-managed" : `asm-managed-${channel}`;
}

/** Empty while Google has not installed the CRD. */
export async function listRevisions(api: KubeApi): Promise<ControlPlaneRevision[]> {
  return (await api.list(Revisions, { namespace: MESH_NAMESPACE }).catch(ignoring(404)))?.items ?? [];
}

export const holderOf = (revision: ControlPlaneRevision) => revision.metadata?.annotations?.[HOLDER_ANNOTATION];

/** The fields that Muster decides. The CNI label is "true" or absent, since new meshes refuse "false". */
export function managedFields(mesh: MeshSpec, holder: string) {
  return {
    labels: { [CNI_LABEL]: mesh.cni ? "true" : undefined },
    annotations: { [VPC_ANNOTATION]: `${mesh.vpcServiceControls ?? false}`, [HOLDER_ANNOTATION]: holder },
    spec: { type: "managed_service", channel: mesh.channel ?? "regular" },
  };
}

/** The names of the managed fields that a revision has otherwise. */
export function driftOf(revision: ControlPlaneRevision, mesh: MeshSpec, holder: string): string[] {
  const wanted = managedFields(mesh, holder);
  const differing = (fields: object, live: object = {}) =>
    Object.entries(fields).flatMap(([key, value]) => (Reflect.get(live, key) === value ? [] : [key]));
  return [
    ...differing(wanted.labels, revision.metadata?.labels),
    ...differing(wanted.annotations, revision.metadata?.annotations),
    ...differing(wanted.spec, revision.spec).map((key) => `spec.${key}`),
  ];
}

function conditionOf({ metadata, status }: ControlPlaneRevision, type: string): Partial<V1Condition> | undefined {
  const condition = status?.conditions?.find((entry) => entry.type === type);
  // Google's conditions may lack a generation, and then a stale one cannot be told from a fresh one.
  return (condition?.observedGeneration ?? Infinity) >= (metadata?.generation ?? 0) ? condition : undefined;
}

const wordsOf = ({ reason, message }: Partial<V1Condition>) => [reason, message].filter(Boolean).join(": ");

export function stallOf(revision: ControlPlaneRevision): string | undefined {
  const stalled = conditionOf(revision, "Stalled");
  return stalled?.status === "True" ? `${nameOf(revision)} is Stalled: ${wordsOf(stalled)}` : undefined;
}

/** Why a revision cannot be used, or nothing if it can. */
export function troubleOf(revision: ControlPlaneRevision): string | undefined {
  if (revision.metadata?.deletionTimestamp) return `${nameOf(revision)} is being deleted`;
  const reconciled = conditionOf(revision, "Reconciled");
  if (reconciled?.status === "True") return stallOf(revision);
  const cause = (reconciled && wordsOf(reconciled)) || "Google's controller has not reported on it";
  return stallOf(revision) ?? `${nameOf(revision)} is not Reconciled: ${cause}`;
}

/** The revision that Google runs for an automatic mesh: its own before a hand-made one, then one that works. */
export function automaticRevision(
  revisions: ControlPlaneRevision[],
  preferred?: string,
): ControlPlaneRevision | undefined {
  const byGoogle = revisions.filter(
    ({ metadata }) => metadata?.labels?.["app.kubernetes.io/created-by"] === "mesh.googleapis.com",
  );
  const candidates = byGoogle.length > 0 ? byGoogle : revisions;
  const working = candidates.filter((revision) => !troubleOf(revision));
  return working.find((revision) => nameOf(revision) === preferred) ?? working[0] ?? candidates[0];
}
