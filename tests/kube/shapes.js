// Kubeconfigs in the shapes that vendors' tools write. Each row gives what differs from a token and the right authority:
// `cluster`, `user`, `env`, the API server's `api` settings, an `edit` of the whole, or how it is `saved`.
// A row with `fails` is one that kubectl cannot use either, and gives Muster's error.
const yaml = require("yaml");
const { V1, execCredential, jwt, pki } = require("./servers.js");

const BETA = `${V1}beta1`;
const NO_AUTHORITY = { "certificate-authority-data": undefined };
const PRIVATE = "https://api.cluster.test:6443";
const trusting = (...authorities) => ({ "certificate-authority-data": btoa(authorities.map((a) => a.cert).join("")) });
const holding = ({ cert, key }) => ({ "client-certificate-data": btoa(cert), "client-key-data": btoa(key) });
const oidc = (config) => ({ user: { "auth-provider": { name: "oidc", config } } });

/** A user whose plugin prints this status. */
function plugin(site, commandLine, more = {}, status = { token: "from-the-plugin" }) {
  const [command, ...args] = commandLine.split(" ");
  const exec = { apiVersion: BETA, command, args: args.length > 0 ? args : null, env: null, ...more };
  site.program(command.split("/").at(-1), `cat <<'END'\n${execCredential(status, exec.apiVersion)}\nEND`);
  return { exec };
}

function script(site, body, more) {
  site.program("login", body);
  return { user: { exec: { apiVersion: BETA, command: "login", ...more } } };
}

const unused = (list, entry) => () => ({ edit: (config) => config[list].unshift({ name: "old", ...entry }) });

// 0.0.0.0 leads to this machine, but is not loopback to Go, so a proxy applies and can also be gone around.
const noProxy = (entries) => async (site) => ({
  cluster: { server: `https://0.0.0.0:${site.port}` },
  env: { HTTPS_PROXY: await site.httpProxy(), NO_PROXY: entries.replace("PORT", site.port) },
});

module.exports = {
  "EKS, from aws eks update-kubeconfig": (site) => ({
    name: "arn:aws:eks:eu-west-1:111122223333:cluster/shop",
    user: plugin(
      site,
      "aws --region eu-west-1 eks get-token --cluster-name shop --output json",
      { env: [{ name: "AWS_PROFILE", value: "production" }] },
      { token: "k8s-aws-v1.aHR0cHM", expirationTimestamp: new Date(Date.now() + 840_000).toISOString() },
    ),
    env: { AWS_PROFILE: "overridden" },
  }),
  "EKS, from eksctl": (site) => ({
    name: "admin@shop.eu-west-1.eksctl.io",
    user: plugin(site, "aws-iam-authenticator token -i shop", { provideClusterInfo: false }),
  }),
  "EKS, as JSON from pulumi-eks": (site) => ({
    user: plugin(site, "aws eks get-token --cluster-name shop", {
      env: [{ name: "KUBERNETES_EXEC_INFO", value: JSON.stringify({ apiVersion: BETA }) }],
    }),
    saved: JSON.stringify,
  }),
  "EKS, with an expired SSO session": (site) => ({
    ...script(site, "echo 'The SSO session has expired' >&2; exit 255"),
    fails: /^login failed: the credential plugin "login" failed with exit code 255: The SSO session has expired$/,
  }),
  "GKE, from gcloud": (site) => ({
    name: "gke_apps_europe-west1_shop",
    user: plugin(site, "gke-gcloud-auth-plugin", { installHint: "Install it", provideClusterInfo: true }),
  }),
  "GKE, at a DNS endpoint with a public certificate": (site) => ({
    cluster: { ...NO_AUTHORITY, server: `https://localhost:${site.port}` },
    user: plugin(site, "gke-gcloud-auth-plugin", { provideClusterInfo: true }),
    env: { SSL_CERT_FILE: site.file("roots.pem", pki.stranger.cert + pki.root.cert) },
  }),
  "GKE, with the plugin missing": () => ({
    user: { exec: { apiVersion: BETA, command: "absent-auth-plugin", installHint: "gcloud components install it\n" } },
    fails: /^login failed: the credential plugin "absent-auth-plugin" was not found: gcloud components install it$/,
  }),
  "AKS, with a local account": () => ({ user: { ...holding(pki.admin), token: "0123abcd" } }),
  "AKS, with kubelogin": (site) => ({
    user: plugin(site, "kubelogin get-token --login azurecli --server-id 6dae42f8", { interactiveMode: "IfAvailable" }),
  }),
  "OIDC, with kubelogin": (site) => ({
    user: plugin(site, "kubectl-oidc_login get-token --oidc-client-id=k8s", {
      apiVersion: V1,
      interactiveMode: "Never",
    }),
  }),
  "OIDC, with a valid id-token": async (site) =>
    oidc({ ...(await site.identityProvider()), "id-token": jwt("a", 600) }),
  "OIDC, with an expired id-token": async (site) => oidc(await site.identityProvider()),
  "OIDC, with only a refresh-token": async (site) =>
    oidc({ ...(await site.identityProvider()), "id-token": undefined }),
  "OIDC, with the secret wanted in the form": async (site) => oidc(await site.identityProvider({ secretIn: "form" })),
  "OIDC, with the provider's authority in a file": async (site) =>
    oidc({
      ...(await site.identityProvider()),
      "idp-certificate-authority-data": undefined,
      "idp-certificate-authority": site.file("idp.pem", pki.root.cert),
    }),
  "OIDC, with a revoked refresh-token": async (site) => ({
    ...oidc({ ...(await site.identityProvider({ secretIn: "form" })), "refresh-token": "revoked" }),
    fails: /^login failed: cannot renew the id-token at https:\S+: invalid_grant$/,
  }),
  "OIDC, with the provider down": async (site) => ({
    ...oidc({ ...(await site.identityProvider()), "idp-issuer-url": `https://127.0.0.1:${await site.closedPort()}` }),
    fails: /^login failed: cannot renew the id-token at .*ECONNREFUSED/,
  }),
  "Rancher, under a path and a company's root": (site) => {
    site.file("roots/company.crt", pki.root.cert);
    return {
      cluster: { ...NO_AUTHORITY, server: `https://localhost:${site.port}/k8s/clusters/c-m-abcd1234` },
      user: { token: "kubeconfig-u-abc:secret" },
      env: { SSL_CERT_DIR: `${site.folder}/roots` },
    };
  },
  "Rancher, with base64 wrapped over lines": () => ({
    cluster: { "certificate-authority-data": btoa(pki.root.cert).replace(/.{64}/g, "$&\n") },
  }),
  "Rancher, with an expired token": () => ({
    api: { accepts: () => false },
    fails: /^login failed: the API server at \S+ refused the kubeconfig's token: Unauthorized$/,
  }),
  k3s: () => ({ name: "default", user: holding({ ...pki.admin, cert: pki.admin.cert + pki.root.cert }) }),
  k3d: (site) => ({ name: "k3d-dev", cluster: { server: `https://0.0.0.0:${site.port}` }, user: holding(pki.admin) }),
  kind: () => ({ name: "kind-kind", user: holding(pki.admin) }),
  "kind, of a cluster since made anew": () => ({
    cluster: trusting(pki.stranger),
    fails: /^cannot use the API server at \S+: .*certificate/,
  }),
  "minikube, with files beside it": (site) => {
    site.file("pki/ca.crt", pki.root.cert);
    site.file("pki/client.crt", pki.admin.cert);
    const extensions = [{ name: "cluster_info", extension: { provider: "minikube.sigs.k8s.io" } }];
    return {
      cluster: { ...NO_AUTHORITY, "certificate-authority": "pki/ca.crt", extensions },
      user: { "client-certificate": "pki/client.crt", "client-key": site.file("client.key", pki.admin.key) },
    };
  },
  "kubeadm, under an intermediate authority": () => ({
    api: { tls: pki.belowIntermediate },
    cluster: trusting(pki.intermediate),
    user: holding(pki.admin),
  }),
  "kubeadm, under an intermediate authority, with a plugin and a proxy": async (site) => ({
    api: { tls: pki.belowIntermediate },
    cluster: { ...trusting(pki.intermediate), "proxy-url": `http://${await site.httpProxy()}` },
    user: plugin(site, "vault-login"),
  }),
  "kubeadm, while its authority is rotated": () => ({ cluster: trusting(pki.stranger, pki.root) }),
  "kubeadm, with another cluster's client certificate": () => ({
    user: holding(pki.outsider),
    fails: /^login failed: the API server at \S+ refused the kubeconfig's client certificate/,
  }),
  "OpenShift, from oc login": () => ({
    name: "default/api-shop:6443/kube:admin",
    cluster: { ...NO_AUTHORITY, "insecure-skip-tls-verify": true },
    user: { token: "sha256~abc" },
  }),
  "Teleport, with a certificate from a plugin and a server name": (site) => ({
    api: { tls: pki.named },
    cluster: { "tls-server-name": "kube.teleport.test" },
    user: plugin(
      site,
      "tsh kube credentials --kube-cluster=shop",
      { provideClusterInfo: true },
      { clientCertificateData: pki.operator.cert, clientKeyData: pki.operator.key },
    ),
  }),
  "Gardener, with the plugin's settings in an extension": (site) => ({
    cluster: { extensions: [{ name: "client.authentication.k8s.io/exec", extension: { shootRef: { name: "shop" } } }] },
    user: plugin(site, "kubectl-gardenlogin get-client-certificate", { provideClusterInfo: true }),
  }),
  "a service account's tokenFile": (site) => (site.file("token", "from-the-file\n"), { user: { tokenFile: "token" } }),
  "a tokenFile beside a token": (site) => ({ user: { token: "stale", tokenFile: site.file("token", "fresh") } }),
  "a token beside an absent tokenFile": () => ({ user: { token: "stale", tokenFile: "absent" } }),
  "an absent tokenFile": () => ({ user: { tokenFile: "absent" }, fails: /^login failed: cannot read .*ENOENT/ }),
  "a username and password": () => ({ user: { username: "admin", password: "pä:ss" } }),
  "a token beside a plugin": (site) => ({ user: { ...plugin(site, "unused"), token: "static" } }),
  "a certificate beside a plugin": (site) => ({ user: { ...plugin(site, "unused"), ...holding(pki.admin) } }),
  "a certificate with another's key": () => ({
    user: holding({ cert: pki.admin.cert, key: pki.operator.key }),
    fails: /^login failed: cannot use the client certificate and key/,
  }),
  "a plugin at a relative path": (site) => ({ user: plugin(site, "./bin/relative") }),
  "a plugin that reads its input": (site) => script(site, `cat; echo '${execCredential({ token: "t" }, BETA)}'`),
  "a plugin that needs a terminal": (site) => ({
    user: plugin(site, "prompting", { apiVersion: V1, interactiveMode: "Always" }),
    fails: /^login failed: .* has interactiveMode: Always/,
  }),
  "a plugin that prints a bare token": (site) => ({
    ...script(site, "echo bare-secret"),
    fails: /^login failed: the credential plugin "login" did not print an ExecCredential with a status$/,
  }),
  "a plugin that prints no credential": (site) => ({
    user: plugin(site, "empty", {}, {}),
    fails: /^login failed: .* neither a token nor a client certificate$/,
  }),
  impersonation: () => ({
    user: {
      token: "admin",
      as: "zoë@example.com",
      "as-uid": "1234",
      "as-groups": ["ops", "開発, east"],
      "as-user-extra": { "acme.com/project (main)": ["a", "b"], scopes: ["view"] },
    },
  }),
  "a server name that the certificate lacks": () => ({ api: { tls: pki.named }, fails: /^cannot use .*altnames/ }),
  "an authority that the system does not know": () => ({ cluster: NO_AUTHORITY, fails: /^cannot use .*certificate/ }),
  "a named authority, which shuts out the system's": (site) => ({
    cluster: trusting(pki.stranger),
    env: { SSL_CERT_FILE: site.file("roots.pem", pki.root.cert) },
    fails: /^cannot use .*certificate/,
  }),
  "kubectl proxy, which gets no token in the clear": (site) => ({
    api: { tls: false, accepts: () => true },
    cluster: { ...NO_AUTHORITY, server: `http://127.0.0.1:${site.port}/` },
    user: { token: "secret", as: "someone" },
  }),
  "proxy-url, with a password": async (site) => ({
    cluster: { server: PRIVATE, "proxy-url": `http://me:p%40ss@${await site.httpProxy({ login: "me:p@ss" })}` },
    env: { NO_PROXY: "*" },
  }),
  "proxy-url, with the wrong password": async (site) => ({
    cluster: { server: PRIVATE, "proxy-url": `http://me:wrong@${await site.httpProxy({ login: "me:right" })}` },
    fails: /^cannot use the API server at api.cluster.test:6443: the proxy at [\d.:]+ answered 407 Proxy Auth[\w ]+$/,
  }),
  "proxy-url, over TLS": async (site) => ({
    cluster: { server: PRIVATE, "proxy-url": `https://${await site.httpProxy({ tls: pki.server })}` },
  }),
  "proxy-url, to an address": async (site) => ({
    cluster: { server: "https://192.0.2.10", "proxy-url": `http://${await site.httpProxy()}` },
  }),
  "proxy-url, to an address that the certificate lacks": async (site) => ({
    cluster: { server: "https://192.0.2.11", "proxy-url": `http://${await site.httpProxy()}` },
    fails: /^cannot use .*altnames/,
  }),
  "proxy-url, to plain HTTP": async (site) => ({
    api: { tls: false, accepts: () => true },
    cluster: {
      ...NO_AUTHORITY,
      server: "http://api.cluster.test:8001",
      "proxy-url": `http://${await site.httpProxy()}`,
    },
  }),
  "proxy-url, as ssh -D serves it": async (site) => ({
    cluster: { server: PRIVATE, "proxy-url": `socks5://${await site.socksProxy()}` },
  }),
  "proxy-url, to SOCKS with a password": async (site) => ({
    cluster: { server: PRIVATE, "proxy-url": `socks5://me:p%40ss@${await site.socksProxy("me:p@ss")}` },
  }),
  "proxy-url, to SOCKS with the wrong password": async (site) => ({
    cluster: { server: PRIVATE, "proxy-url": `socks5://me:wrong@${await site.socksProxy("me:right")}` },
    fails: /^cannot use .* Authentication failed$/,
  }),
  HTTPS_PROXY: async (site) => ({
    cluster: { server: PRIVATE },
    env: { HTTPS_PROXY: `http://${await site.httpProxy()}`, NO_PROXY: "uster.test,.api.cluster.test,10.0.0.0/8" },
  }),
  "https_proxy, without a scheme": async (site) => ({
    cluster: { server: PRIVATE },
    env: { https_proxy: await site.httpProxy() },
  }),
  "HTTPS_PROXY, which forbids the host": async (site) => ({
    cluster: { server: PRIVATE },
    env: { HTTPS_PROXY: await site.httpProxy({ answers: 403 }) },
    fails: /^cannot use .* answered 403 Forbidden$/,
  }),
  "HTTPS_PROXY and loopback": async (site) => ({ env: { HTTPS_PROXY: await site.httpProxy() } }),
  "NO_PROXY with a range": noProxy("example.com, 0.0.0.0/8"),
  "NO_PROXY with the port": noProxy("0.0.0.0:PORT"),
  "NO_PROXY with another port": noProxy("0.0.0.0:1"),
  "NO_PROXY with a star": noProxy("*"),
  "an unused context with no cluster": unused("contexts", { context: { user: "gone" } }),
  "an unused null context": unused("contexts", { context: null }),
  "an unused null cluster": unused("clusters", { cluster: null }),
  "an unused cluster whose file is gone": unused("clusters", { cluster: { "certificate-authority": "absent" } }),
  "an unused plugin with no command": unused("users", { user: { exec: { apiVersion: BETA } } }),
  "a file from Notepad": () => ({ saved: (config) => `\uFEFF${yaml.stringify(config).replaceAll("\n", "\r\n")}` }),
  "a file from PowerShell": () => ({ saved: (config) => Buffer.from(`\uFEFF${yaml.stringify(config)}`, "utf16le") }),
  "a file with document markers": () => ({ saved: (config) => `---\n${yaml.stringify(config)}---\n` }),
  "a file with yes for true": () => ({ cluster: { ...NO_AUTHORITY, "insecure-skip-tls-verify": "yes" } }),
};
