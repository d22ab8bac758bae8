import { InputError, type InputFailure } from "../../inputs/parse.js";
import { BOOTSTRAP_CHART } from "../../resources/release/inputs.js";

export interface Position {
  name: string;
  needs?: string[];
}

/**
 * For each chart, all that come before it, directly or not. Listing the indirect ones keeps two charts in order when
 * both are removed and the one between them stays.
 */
export function predecessorsOf(charts: Position[], hasBootstrap: boolean): Map<string, string[]> {
  const first = hasBootstrap ? [BOOTSTRAP_CHART] : [];
  const predecessors = new Map<string, string[]>(first.map((name) => [name, []]));
  const failures: InputFailure[] = [];
  for (const [index, { name, needs }] of charts.entries()) {
    if (predecessors.has(name)) {
      const owner = first.includes(name) ? "the chart that `bootstrap` installs" : "an earlier chart";
      failures.push({ property: `charts[${index}].name`, reason: `duplicate: "${name}" is the name of ${owner}` });
    }
    for (const need of needs?.filter((need) => !predecessors.has(need)) ?? []) {
      failures.push({
        property: `charts[${index}].needs`,
        reason: whyNot(need, name, charts, [...predecessors.keys()]),
      });
    }
    const direct = [...first, ...(needs ?? predecessors.keys())];
    predecessors.set(name, [...new Set(direct.flatMap((need) => [...(predecessors.get(need) ?? []), need]))]);
  }
  if (failures.length > 0) throw new InputError(failures);
  return predecessors;
}

function whyNot(need: string, name: string, charts: Position[], earlier: string[]): string {
  if (!charts.some((chart) => chart.name === need)) {
    return `unknown chart "${need}"; accepted: ${earlier.join(", ") || "none, since this chart is the first"}`;
  }
  const way = wayBetween(need, name, charts, new Set());
  if (way) return `these charts wait for each other in a cycle: ${[name, ...way].join(" → ")}`;
  return `"${need}" comes later in the list; move it before "${name}"`;
}

function wayBetween(from: string, to: string, charts: Position[], seen: Set<string>): string[] | undefined {
  if (from === to) return [to];
  const index = charts.findIndex((chart) => chart.name === from);
  if (index < 0 || seen.has(from)) return undefined;
  seen.add(from);
  for (const next of charts[index]?.needs ?? charts.slice(0, index).map((chart) => chart.name)) {
    const rest = wayBetween(next, to, charts, seen);
    if (rest) return [from, ...rest];
  }
  return undefined;
}
