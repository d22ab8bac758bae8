import type { InstanceViewStatus, VirtualMachine, VirtualMachineInstanceView } from "@azure/arm-compute";
import type { Health, MachineInfo } from "../contract.js";
import type { Fault } from "./faults.js";

type View = VirtualMachineInstanceView | undefined;

const DAY_MS = 86_400_000;

const POWER_STATES: Record<string, MachineInfo["state"]> = {
  starting: "running",
  running: "running",
  stopping: "stopped",
  stopped: "stopped",
  deallocating: "stopped",
  deallocated: "stopped",
};

/** The status whose code starts with the prefix, and the rest of that code. */
function statusOf(statuses: (InstanceViewStatus | undefined)[] | undefined, prefix: string) {
  const status = statuses?.find((status) => status?.code?.toLowerCase().startsWith(prefix.toLowerCase()));
  return status && { rest: status.code?.slice(prefix.length).replace(/^\//, "") ?? "", message: status.message };
}

export function powerOf(view: View): string | undefined {
  return statusOf(view?.statuses, "PowerState/")?.rest.toLowerCase();
}

export const isStopping = (view: View): boolean => ["stopping", "deallocating"].includes(powerOf(view) ?? "");

/** The state, where provisioning settles it. A machine that is being created may show as stopped for a moment. */
export function transitOf(vm: VirtualMachine): "creating" | "deleting" | undefined {
  const state = vm.provisioningState?.toLowerCase();
  return state === "creating" || state === "deleting" ? state : undefined;
}

export function stateOf(vm: VirtualMachine, view: View): MachineInfo["state"] {
  const neverStarted = view && hasFailed(vm) && !powerOf(view);
  return transitOf(vm) ?? (neverStarted ? "stopped" : (POWER_STATES[powerOf(view) ?? ""] ?? "unknown"));
}

/** Why a machine is not up. A failed extension or update also marks one as failed, while it runs on. */
export function faultOf(vm: VirtualMachine, view: View): Fault | undefined {
  if (!hasFailed(vm)) return undefined;
  const { rest: code, message } = statusOf(view?.statuses, "ProvisioningState/failed") ?? {};
  if (stateOf(vm, view) === "running" && !/^OSProvisioning/i.test(code ?? "")) return undefined;
  return { codes: [code || "ProvisioningFailed"], message: message ?? "Azure gave no reason." };
}

function hasFailed(vm: VirtualMachine): boolean {
  return vm.provisioningState?.toLowerCase() === "failed";
}

/**
 * When planned maintenance may reboot a machine. A replacement can land on another host of the same wave, and so on
 * without end. So this holds only once the wave's self-service window has opened, for machines from before then.
 */
export function maintenanceOf({ timeCreated }: VirtualMachine, view: View, now: number): string | undefined {
  const status = view?.maintenanceRedeployStatus ?? {};
  const { maintenanceWindowStartTime: start, maintenanceWindowEndTime: end, lastOperationResultCode } = status;
  if (!start || !timeCreated || lastOperationResultCode === "MaintenanceCompleted") return undefined;
  const opens = status.preMaintenanceWindowStartTime?.getTime() ?? start.getTime() - DAY_MS;
  const isDue = timeCreated.getTime() < opens && opens <= now && now < (end?.getTime() ?? Infinity);
  return isDue ? start.toISOString() : undefined;
}

/** The Node's health, combined with what Azure reports about its machine. */
export function healthOf(vm: VirtualMachine, ofNode: Health): Health {
  const view = vm.instanceView;
  if (stateOf(vm, view) === "stopped") {
    const fault = faultOf(vm, view);
    return fault
      ? { status: "unhealthy", reason: "ProvisioningFailed", message: `Azure reports ${fault.codes[0]}` }
      : { status: "unhealthy", reason: "Stopped", message: `The virtual machine is ${powerOf(view)}` };
  }
  if (statusOf([view?.vmHealth?.status], "HealthState/unhealthy")) {
    return { status: "unhealthy", reason: "HealthProbeFailed", message: "Azure's application health probe fails" };
  }
  if (ofNode.status !== "healthy") {
    if (!statusOf(view?.vmAgent?.statuses, "ProvisioningState/Unavailable")) return ofNode;
    return { ...ofNode, message: [ofNode.message, "Azure's guest agent is not responding"].filter(Boolean).join("; ") };
  }
  const { maintenanceWindowStartTime: start, lastOperationResultCode } = view?.maintenanceRedeployStatus ?? {};
  if (!start || lastOperationResultCode === "MaintenanceCompleted") return ofNode;
  return { ...ofNode, reason: "MaintenanceScheduled", message: `Azure plans maintenance from ${start.toISOString()}` };
}
