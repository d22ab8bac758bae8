// A web service under a disruption budget, and a client that keeps calling it.
const http = require("node:http");
const { Informer } = require("../../dist/kube/informer");
const { Budgets, defineKind, Deployments, Services } = require("../../dist/kube/kinds");
const { BUSYBOX_IMAGE } = require("../../dist/providers/local/cluster/image");
const { eventually } = require("./eventually");

const EndpointSlices = defineKind("discovery.k8s.io/v1", "EndpointSlice");

const PORT = 8080;
const GREETING = "hello from ";
const SERVE = `echo ${GREETING}$HOSTNAME >/tmp/index.html; trap exit TERM; httpd -f -p ${PORT} -h /tmp & wait`;
const TIMEOUT_MS = 5000;
const MOST_IN_FLIGHT = 200;

/** For a Node or a pod. */
const isReady = (object) =>
  object?.status?.conditions?.some(({ type, status }) => type === "Ready" && status === "True") ?? false;

/**
 * Makes a Deployment, its Service and, unless that is null, its budget, and resolves once every replica is available.
 * `prelude` is a shell command that each pod runs before it serves.
 */
async function deployWeb(
  api,
  {
    name = "web",
    namespace = "default",
    replicas = 4,
    budget = { maxUnavailable: 1 },
    podSpec,
    wait = true,
    prelude = "true",
    stopSeconds = 2,
  } = {},
) {
  const metadata = { name, namespace };
  const labels = { app: name };
  const selector = { matchLabels: labels };
  const container = {
    name: "web",
    image: BUSYBOX_IMAGE,
    command: ["sh", "-c", `${prelude}; ${SERVE}`],
    readinessProbe: { httpGet: { port: PORT }, periodSeconds: 1, timeoutSeconds: 5 },
    // As behind any proxy: a pod serves on until its removal from the endpoints has reached the clients.
    lifecycle: { preStop: { sleep: { seconds: stopSeconds } } },
  };
  const spread = { maxSkew: 1, topologyKey: "kubernetes.io/hostname", whenUnsatisfiable: "ScheduleAnyway" };
  const spec = { containers: [container], topologySpreadConstraints: [{ ...spread, labelSelector: selector }] };
  const template = { metadata: { labels }, spec: { ...spec, ...podSpec } };
  await api.create(Services, { metadata, spec: { selector: labels, ports: [{ port: 80, targetPort: PORT }] } });
  if (budget) await api.create(Budgets, { metadata, spec: { selector, ...budget } });
  await api.create(Deployments, { metadata, spec: { replicas, selector, template } });
  if (wait) await untilAvailable(api, metadata);
}

function untilAvailable(api, { name = "web", namespace = "default" } = {}) {
  return eventually(`every replica of ${name} is available`, async () => {
    const { spec, status } = await api.get(Deployments, { name, namespace });
    return status.availableReplicas === spec.replicas;
  });
}

/**
 * Sends requests at a steady rate to the Service's ready endpoints in turn, each on a new connection and never twice.
 * A request with no endpoint to go to has failed. `stop()` waits for those under way, and resolves to
 * `{ sent, failed, failures, pods }`: `failures` has the first few causes, and `pods` counts those that answered.
 */
async function sendRequests(api, { name = "web", namespace = "default", perSecond = 50 } = {}) {
  const watching = new AbortController();
  const slices = await new Informer(api.with({ signal: watching.signal }), EndpointSlices, {
    namespace,
    labelSelector: `kubernetes.io/service-name=${name}`,
  }).start();
  const ready = () =>
    slices
      .all()
      .flatMap((slice) => slice.endpoints ?? [])
      .flatMap((endpoint) => (endpoint.conditions?.ready ? endpoint.addresses[0] : []));
  await slices.until(() => ready().length > 0, AbortSignal.timeout(60_000));

  const tally = { sent: 0, failed: 0, failures: [] };
  const answers = new Set();
  const inFlight = new Set();
  const send = async (addresses) => {
    if (addresses.length === 0) throw new Error("no endpoint is ready");
    if (inFlight.size >= MOST_IN_FLIGHT) throw new Error(`${MOST_IN_FLIGHT} requests are still unanswered`);
    answers.add(await fetchGreeting(addresses[tally.sent % addresses.length]));
  };
  const timer = setInterval(() => {
    tally.sent++;
    const request = send(ready())
      .catch((error) => {
        if (tally.failed++ < 10) tally.failures.push(`${new Date().toISOString()} ${error.message}`);
      })
      .finally(() => inFlight.delete(request));
    inFlight.add(request);
  }, 1000 / perSecond);
  return {
    async stop() {
      clearInterval(timer);
      watching.abort();
      await Promise.all(inFlight);
      return { ...tally, pods: answers.size };
    },
  };
}

async function fetchGreeting(host, port = PORT) {
  try {
    const response = await new Promise((resolve, reject) => {
      http.get({ host, port, agent: false, signal: AbortSignal.timeout(TIMEOUT_MS) }, resolve).on("error", reject);
    });
    const body = (await response.toArray()).join("");
    if (response.statusCode !== 200 || !body.startsWith(GREETING)) throw new Error(`status ${response.statusCode}`);
    return body;
  } catch (cause) {
    throw new Error(`${host}: ${cause.message}`, { cause });
  }
}

module.exports = { PORT, deployWeb, fetchGreeting, isReady, sendRequests, untilAvailable };
