const assert = require("node:assert/strict");
const { once } = require("node:events");
const http = require("node:http");
const net = require("node:net");
const yaml = require("yaml");
const { connect } = require("../../dist/kube/api");
const { Informer } = require("../../dist/kube/informer");
const { ConfigMaps } = require("../../dist/kube/kinds");
const { loadKubeconfig } = require("../../dist/kube/kubeconfig");
const { startControlPlane } = require("../support/controlPlane");

describe("the connection to a real API server", () => {
  let plane;
  before(async () => (plane = await startControlPlane()));
  after(() => plane?.stop());
  function clientWith(edit) {
    const config = yaml.parse(plane.kubeconfig);
    edit(config.clusters[0].cluster, config.users[0]);
    return connect(loadKubeconfig({ kubeconfig: JSON.stringify(config) }), {
      signal: plane.api.options.signal,
      retryTimeoutMs: 0,
    });
  }

  it("takes its credentials from an exec plugin", async () => {
    const api = clientWith((_, entry) => {
      const status = {
        clientCertificateData: atob(entry.user["client-certificate-data"]),
        clientKeyData: atob(entry.user["client-key-data"]),
      };
      const apiVersion = "client.authentication.k8s.io/v1";
      const env = [{ name: "ANSWER", value: JSON.stringify({ apiVersion, kind: "ExecCredential", status }) }];
      entry.user = { exec: { apiVersion, command: "printenv", args: ["ANSWER"], env } };
    });
    assert.equal(await api.clusterUid(), plane.record.uid);
  });

  it("goes through the kubeconfig's proxy", async () => {
    const tunnels = [];
    const proxy = http.createServer().on("connect", (request, socket) => {
      tunnels.push(request.url);
      const upstream = net.connect(new URL(plane.server).port, "127.0.0.1", () =>
        socket.write("HTTP/1.1 200 OK\r\n\r\n"),
      );
      socket
        .on("error", () => {})
        .pipe(upstream.on("error", () => {}))
        .pipe(socket);
    });
    await once(proxy.listen(0, "127.0.0.1").unref(), "listening");
    const api = clientWith((cluster) => (cluster["proxy-url"] = `http://127.0.0.1:${proxy.address().port}`));
    assert.equal(await api.clusterUid(), plane.record.uid);
    assert.deepEqual(tunnels, [new URL(plane.server).host]);
    proxy.close();
  });

  it("impersonates when the kubeconfig says so", async () => {
    await assert.rejects(clientWith((_, { user }) => (user.as = "nobody")).clusterUid(), /User "nobody" cannot get/);
  });

  it("keeps a cache current through a restart, after which its old version has expired", async () => {
    const { api } = plane;
    const ref = (name) => ({ namespace: "default", name });
    await api.create(ConfigMaps, { metadata: ref("before") });
    const cache = await new Informer(api, ConfigMaps, { namespace: "default" }).start();
    await plane.restartApiServer();
    await api.delete(ConfigMaps, ref("before"));
    await api.create(ConfigMaps, { metadata: ref("after") });
    await cache.until(() => cache.get("default/after"), AbortSignal.timeout(60_000));
    assert.equal(cache.get("default/before"), undefined);
  });
});
