import type { V1CustomResourceDefinition } from "@kubernetes/client-node";
import { sleep } from "../../support/clock.js";
import type { KubeObject } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";
import { render, showChart } from "./commands.js";
import { locate, objectsOf, titleOf } from "./manifest.js";
import type { Session, WantedRelease } from "./release.js";

/** As in Helm. */
const ESTABLISHED_WITHIN_MS = 60_000;

/**
 * Creates the CRDs in a chart's `crds/` folders that are missing, and waits until they are served. Helm 4 waits for that
 * only with `--wait`, and without it renders the templates and builds their objects too early.
 */
export async function establishCrds(session: Session, wanted: WantedRelease): Promise<void> {
  const { api } = session;
  const { clock, signal } = api.options;
  const crds = (await crdsOf(session, wanted)).filter(({ kind }) => kind === "CustomResourceDefinition");
  const located = await locate(api, crds, wanted.spec.namespace);
  for (const { kind, object } of located) {
    await api.create(kind, { ...object, metadata: { ...object.metadata, namespace: undefined } }).catch(ignoring(409));
  }
  const deadline = clock.now() + ESTABLISHED_WITHIN_MS;
  for (const { kind, ref, object } of located) {
    const crd = object as V1CustomResourceDefinition;
    const samples = crd.spec.versions
      .filter(({ served }) => served)
      .map(({ name }) => ({ apiVersion: `${crd.spec.group}/${name}`, kind: crd.spec.names.kind }));
    // Helm finds kinds by discovery, which learns of one a moment after it is established.
    while ((await locate(api, samples, "")).length < samples.length) {
      const live = await api.get<V1CustomResourceDefinition>(kind as never, ref);
      const refusal = live?.status?.conditions?.find(
        ({ type, status }) => type === "NamesAccepted" && status === "False",
      );
      if (refusal || !live?.spec.versions.some(({ served }) => served)) break;
      if (clock.now() >= deadline) throw new Error(`${titleOf(object)} was not established after a minute`);
      await sleep(clock, 100, signal);
    }
  }
}

async function crdsOf(session: Session, wanted: WantedRelease): Promise<KubeObject[]> {
  const { signal } = session.api.options;
  const all = await showChart(wanted, "crds", signal);
  if (!all.trim()) return [];
  // Only rendering leaves out the subcharts that are turned off. It puts the CRDs before the first template.
  const rendered = await render(wanted, session, ["--include-crds"], signal).catch(() => all);
  return objectsOf(rendered.split(/^# Source: [^/]+(?:\/charts\/[^/]+)*\/templates\//m)[0]);
}
