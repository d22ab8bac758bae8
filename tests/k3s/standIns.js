// What k3s and RKE2 publish for a release, and the part of their servers that admits an agent.
const { execFileSync } = require("node:child_process");
const { createHash } = require("node:crypto");
const { once } = require("node:events");
const fs = require("node:fs");
const https = require("node:https");
const os = require("node:os");
const path = require("node:path");
const { defineKind, Nodes, Secrets } = require("../../dist/kube/kinds");

const ARCHITECTURE = process.arch === "x64" ? "amd64" : process.arch;
const TokenReviews = defineKind("authentication.k8s.io/v1", "TokenReview");

const RKE2_UNIT = `[Service]
Type=notify
ExecStart=/usr/local/bin/rke2 agent
KillMode=process
Delegate=yes
TimeoutStartSec=0
Restart=always
[Install]
WantedBy=multi-user.target
`;

const sha256 = (content) => createHash("sha256").update(content).digest("hex");

const agentProgram = (program, version) =>
  fs.readFileSync(path.join(__dirname, "agent.py"), "utf8").replace("@PROGRAM@", program).replace("@VERSION@", version);

function rke2Archive(program) {
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), "muster-rke2-"));
  for (const [file, content] of Object.entries({
    "bin/rke2": program,
    "bin/rke2-killall.sh": "#!/bin/sh\n",
    "lib/systemd/system/rke2-agent.service": RKE2_UNIT,
  })) {
    fs.mkdirSync(path.dirname(path.join(folder, file)), { recursive: true });
    fs.writeFileSync(path.join(folder, file), content, { mode: file.startsWith("bin") ? 0o755 : 0o644 });
  }
  const archive = execFileSync("tar", ["-czC", folder, "bin", "lib"]);
  fs.rmSync(folder, { recursive: true });
  return archive;
}

/** A release's files by name. A `broken` agent exits at once, and a `damaged` download misses its checksum. */
function releaseFiles(version, { broken, damaged, architecture = ARCHITECTURE } = {}) {
  const program = version.includes("k3s") ? "k3s" : "rke2";
  let text = agentProgram(program, version);
  if (broken) text = text.replace("    run_agent()", '    sys.exit("cannot start: broken on purpose")');
  const k3sName = { amd64: "k3s", arm64: "k3s-arm64", arm: "k3s-armhf" }[architecture];
  const [name, content] =
    program === "k3s" ? [k3sName, text] : [`rke2.linux-${architecture}.tar.gz`, rke2Archive(text)];
  const images = `${program}-airgap-images-${architecture}.tar.gz`;
  const sums = `${sha256(images)}  ${images}\n${sha256(damaged ? "other" : content)}  ${name}\n`;
  return { [name]: content, [`sha256sum-${architecture}.txt`]: sums };
}

const passwordRef = (program, node) => ({ namespace: "kube-system", name: `${node}.node-password.${program}` });

/**
 * Admits a Node's certificate, the agent token, and whatever the real API server puts in system:bootstrappers. It never
 * forgets a node password. `admitted` lists how each agent logged in.
 */
async function startSupervisor(cluster, { program, port = 0, agentPassword }) {
  const { api } = cluster;
  const pki = (file) => path.join(cluster.folder, "pki", file);
  const admitted = [];

  async function authenticate({ socket, headers: { authorization = "" } }, node) {
    if (socket.authorized && (await api.get(Nodes, { name: node }))) return "certificate";
    if (agentPassword && authorization === `Basic ${btoa(`node:${agentPassword}`)}`) return "agent token";
    const review = await api.create(TokenReviews, { metadata: {}, spec: { token: authorization.slice(7) } });
    return review.status.user?.groups?.includes("system:bootstrappers") && "bootstrap token";
  }

  async function answer(request) {
    if (request.url === "/cacerts") return [200, cluster.caCertificate];
    if (request.url !== `/v1-${program}/client-kubelet.crt`) return [404];
    const node = request.headers[`${program}-node-name`];
    const how = await authenticate(request, node);
    if (!how) return [401];
    const metadata = passwordRef(program, node);
    const data = { hash: btoa(sha256(request.headers[`${program}-node-password`])) };
    const known = (await api.get(Secrets, metadata)) ?? (await api.create(Secrets, { metadata, data }));
    if (known.data.hash !== data.hash) return [403];
    admitted.push(how);
    const pair = execFileSync(
      "openssl",
      [
        ..."req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout -".split(" "),
        ...["-CA", pki("ca.crt"), "-CAkey", pki("ca.key"), "-subj", `/O=system:nodes/CN=system:node:${node}`],
      ],
      { encoding: "utf8", stdio: "pipe" },
    );
    const [key, certificate] = pair.split(/(?=-----BEGIN)/);
    return [200, JSON.stringify({ key, certificate, apiServer: cluster.server })];
  }

  const [cert, key, ca] = ["apiserver.crt", "apiserver.key", "ca.crt"].map((file) => fs.readFileSync(pki(file)));
  const server = https.createServer({ cert, key, ca, requestCert: true, rejectUnauthorized: false });
  server.on("request", async (request, response) => {
    const [status, body] = await answer(request);
    response.writeHead(status).end(body);
  });
  await once(server.listen(port, cluster.gateway), "listening");
  return { url: `https://${cluster.gateway}:${server.address().port}`, admitted, stop: () => server.close() };
}

module.exports = { agentProgram, ARCHITECTURE, passwordRef, releaseFiles, startSupervisor };
