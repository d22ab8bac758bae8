import type { V1Taint } from "@kubernetes/client-node";
import { InputError } from "../../inputs/parse.js";
import { ON_DEMAND_PRICE } from "../azure/definition.js";
import { TAG_RULES } from "../azure/fields.js";
import { placementFor } from "../azure/template.js";
import { tagsForNewMachine } from "../cloud/tags.js";
import type { MachineRequest } from "../contract.js";
import type { AksSettings } from "./settings.js";

/** AKS refuses these in a request, and sets most of them itself. */
const RESERVED_LABEL = /^([^/]*\.)?(kubernetes\.io|k8s\.io|kubernetes\.azure\.com)\//;

/** The KubeletConfiguration fields that AKS takes as they are, and its names for them. */
const KUBELET_FIELDS = new Map([
  ["allowedUnsafeSysctls", "allowedUnsafeSysctls"],
  ["containerLogMaxFiles", "containerLogMaxFiles"],
  ["cpuCFSQuota", "cpuCfsQuota"],
  ["cpuCFSQuotaPeriod", "cpuCfsQuotaPeriod"],
  ["cpuManagerPolicy", "cpuManagerPolicy"],
  ["failSwapOn", "failSwapOn"],
  ["imageGCHighThresholdPercent", "imageGcHighThreshold"],
  ["imageGCLowThresholdPercent", "imageGcLowThreshold"],
  ["podPidsLimit", "podMaxPids"],
  ["topologyManagerPolicy", "topologyManagerPolicy"],
]);

export const AKS_KUBELET_KEYS = ["maxPods", ...KUBELET_FIELDS.keys()];

/** The body that creates a Machine. It holds no user data and no token: AKS joins the node. */
export function defineMachine(request: MachineRequest, settings: AksSettings) {
  const { zone, size, spot } = placementFor(request, settings);
  const { subnetId, podSubnetId, disk } = settings;
  const { labels, taints, kubelet } = request.join;
  return {
    zones: zone ? [zone] : undefined,
    properties: {
      mode: settings.mode ?? "User",
      tags: tagsForNewMachine(request, settings.tags ?? {}, TAG_RULES),
      hardware: { vmSize: size },
      operatingSystem: {
        osType: "Linux",
        osSKU: settings.osSku,
        osDiskSizeGB: disk?.sizeGb,
        osDiskType: disk?.type,
        enableFIPS: settings.fips,
      },
      kubernetes: {
        orchestratorVersion: request.version,
        nodeLabels: Object.fromEntries(Object.entries(labels).filter(([key]) => !RESERVED_LABEL.test(key))),
        // AKS keeps `nodeTaints` on a Node permanently, but Muster must remove its startup taint and change the pool's.
        nodeInitializationTaints: taints.map(formatTaint),
        ...kubeletSettings(kubelet),
      },
      ...((subnetId ?? podSubnetId) && { network: { vnetSubnetID: subnetId, podSubnetID: podSubnetId } }),
      ...(settings.encryptionAtHost && { security: { enableEncryptionAtHost: true } }),
      ...(spot && { priority: "Spot", evictionPolicy: "Delete", billing: { spotMaxPrice: ON_DEMAND_PRICE } }),
    },
  };
}

function formatTaint({ key, value, effect }: V1Taint): string {
  return `${key}${value ? `=${value}` : ""}:${effect}`;
}

function kubeletSettings({ config: { maxPods, ...config } = {}, flags = {} }: MachineRequest["join"]["kubelet"] = {}) {
  const accepted = AKS_KUBELET_KEYS.join(", ");
  const failures = [
    ...Object.keys(config)
      .filter((key) => !KUBELET_FIELDS.has(key))
      .map((key) => ({ property: `kubelet.config.${key}`, reason: `cannot be set on AKS; accepted: ${accepted}` })),
    ...(Object.keys(flags).length > 0 ? [{ property: "kubelet.flags", reason: "cannot be set on AKS" }] : []),
  ];
  if (failures.length > 0) throw new InputError(failures);
  const fields = [...KUBELET_FIELDS].flatMap(([ours, theirs]) =>
    ours in config ? [[theirs, config[ours]] as const] : [],
  );
  return { maxPods, ...(fields.length > 0 && { kubeletConfig: Object.fromEntries(fields) }) };
}
