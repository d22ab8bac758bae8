import { randomUUID } from "node:crypto";
import { type Tags, tagUpdate } from "../cloud/tags.js";
import type { ComputeApi } from "./api.js";
import { hasCode, unlessNotFound } from "./errors.js";
import { addressOf, type GcpMachine, instancesOf, target } from "./instances.js";
import { complete } from "./operations.js";
import { LABEL_RULES } from "./settings.js";

const MOST_TRIES = 5;

/** Labels are replaced whole. The fingerprint makes that fail if someone else has changed them since we looked. */
export async function updateLabels(api: ComputeApi, machine: GcpMachine, labels: Tags, signal: AbortSignal) {
  const task = { action: `change the labels of ${machine.name}`, signal };
  for (let tries = 1; ; tries++) {
    const [instance] = await instancesOf(api, task, machine);
    const update = instance && tagUpdate(instance.labels ?? {}, labels, LABEL_RULES);
    if (!update) return;
    const requestBody = { labels: update.result, labelFingerprint: instance.labelFingerprint };
    const parameters = { ...target(api, addressOf(instance)), requestId: randomUUID(), requestBody };
    try {
      const operation = await api.call(task, (compute, options) => compute.instances.setLabels(parameters, options));
      return await complete(api, task, operation);
    } catch (error) {
      if (!hasCode(error, "Conflict") || tries === MOST_TRIES) return unlessNotFound(error);
    }
  }
}
