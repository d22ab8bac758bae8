import type { MachineRequest } from "../../providers/contract.js";
import type { JoinEndpoint } from "../join/discovery.js";
import { JOINING_TAINT, kubeletMaySet } from "../model/labels.js";
import { renderJoin } from "../join/render.js";
import type { Pool } from "../pool/load.js";
import { declaredFor } from "./nodeWrites.js";
import { registrationTaints } from "../model/taints.js";

const SUFFIX_LENGTH = 5;
const OWNER_LENGTH = 6;

/** A DNS label that every cloud accepts: the pool's name, made plain, and a random ending. */
export function newMachineName(pool: Pick<Pool, "name" | "owner" | "template" | "randomText">): string {
  const { name, owner, template, randomText } = pool;
  const { maxNameLength = 63, uniqueNamePrefix } = template.traits;
  const ending = `${uniqueNamePrefix ? `-${owner.slice(0, OWNER_LENGTH)}` : ""}-${randomText(SUFFIX_LENGTH)}`;
  const room = Math.min(maxNameLength, 63) - ending.length;
  const plain = name
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, "-")
    .replace(/^[^a-z]+/, "");
  const prefix = (plain || "node").slice(0, Math.max(1, room)).replace(/-+$/, "");
  return prefix + ending;
}

/** What a machine needs in order to join. Labels that a kubelet may not set follow through the API. */
export function joinFor(
  pool: Pick<Pool, "spec" | "owner" | "template">,
  name: string,
  endpoint: JoinEndpoint,
  token: string | undefined,
): MachineRequest["join"] {
  const { spec, template } = pool;
  const { server, caCertificate } = endpoint;
  const { providerId, nodeLabels } = template.traits;
  const labels = Object.fromEntries(
    Object.entries({ ...nodeLabels, ...declaredFor(pool, name).labels }).filter(([key]) => kubeletMaySet(key)),
  );
  const taints = [...registrationTaints(spec), JOINING_TAINT];
  const join = { server, caCertificate, token, labels, taints, kubelet: spec.kubelet };
  if (!template.join) return { ...join, userData: "" };
  const rendered = renderJoin({ ...endpoint, ...join, join: template.join, name, version: spec.version, providerId });
  return { ...join, ...rendered, clusterName: template.join.eks?.clusterName };
}
