import * as pulumi from "@pulumi/pulumi";
import { hasUnknowns, isRecord } from "../../inputs/parse.js";
import { chartInputs } from "../../resources/release/inputs.js";
import { isEventual, plainPartOf } from "../earlyCheck.js";

export type ChartFields = Record<string, unknown>;

/** What must be known before any release can be declared. All else may still be on its way. */
export interface Outline {
  hasBootstrap: boolean;
  charts: { name: unknown; needs: unknown }[];
}

/**
 * Calls `declare` once the outline is known: at once if it can, else when the Outputs in it resolve. Each chart's fields
 * stay the Inputs that they were, so they keep their secrecy and dependencies, and an unknown one hides no other.
 */
export function whenOutlined<T>(
  { bootstrap, charts }: { bootstrap?: unknown; charts?: unknown },
  declare: (outline: Outline, fields: ChartFields[]) => T,
): pulumi.Output<T> {
  const withList = (list: unknown[]): pulumi.Output<T> => {
    const fields = list.map(fieldsOf);
    const outline = {
      hasBootstrap: isEventual(bootstrap) ? outputOf(bootstrap).apply(Boolean) : Boolean(bootstrap),
      charts: fields.map(({ name, needs }) => ({ name, needs })),
    };
    const known = hasUnknowns(plainPartOf(outline))
      ? pulumi.output(outline).apply((resolved) => declare(resolved, fields))
      : pulumi.output(declare(outline as Outline, fields));
    return known as pulumi.Output<T>;
  };
  if (!isEventual(charts)) return withList(Array.isArray(charts) ? charts : []);
  return partOf(charts, "length").apply((length) =>
    withList(Array.from({ length: Number(length ?? 0) }, (_, index) => partOf(charts, index))),
  );
}

function fieldsOf(chart: unknown): ChartFields {
  if (!isEventual(chart)) return isRecord(chart) ? chart : {};
  return Object.fromEntries(Object.keys(chartInputs.shape).map((key) => [key, partOf(chart, key)]));
}

// Unlike `apply`, reading a property of an Output works while another part of it is unknown.
function partOf(whole: unknown, key: string | number): pulumi.Output<unknown> {
  return Reflect.get(outputOf(whole), key) as pulumi.Output<unknown>;
}

export function outputOf(input: unknown): pulumi.OutputInstance<unknown> {
  return pulumi.Output.isInstance(input) ? input : pulumi.output(input);
}
