// What stands between a kubeconfig and a cluster, on loopback: authorities, plugins, proxies and an identity provider.
const { execFileSync } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");
const https = require("node:https");
const net = require("node:net");
const os = require("node:os");
const path = require("node:path");
const { text } = require("node:stream/consumers");

const pkiFolder = fs.mkdtempSync(path.join(os.tmpdir(), "muster-pki-"));
process.on("exit", () => fs.rmSync(pkiFolder, { recursive: true }));

function certificate(name, issuer, extension = "basicConstraints=critical,CA:TRUE") {
  const command = [
    `req -x509 -config /dev/null -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=${name}`,
    `-keyout ${name}.key -out ${name}.crt -addext ${extension}`,
    ...(issuer ? [`-CA ${issuer}.crt -CAkey ${issuer}.key`] : []),
  ];
  execFileSync("openssl", command.join(" ").split(" "), { cwd: pkiFolder, stdio: "pipe" });
  const read = (extension) => fs.readFileSync(path.join(pkiFolder, `${name}.${extension}`), "utf8");
  return { cert: read("crt"), key: read("key") };
}

const NAMES = "subjectAltName=IP:127.0.0.1,IP:0.0.0.0,IP:192.0.2.10,DNS:localhost,DNS:api.cluster.test";
const pki = {
  root: certificate("root"),
  stranger: certificate("stranger"),
  intermediate: certificate("intermediate", "root"),
  server: certificate("server", "root", NAMES),
  belowIntermediate: certificate("below", "intermediate", NAMES),
  named: certificate("named", "root", "subjectAltName=DNS:kube.teleport.test"),
  admin: certificate("admin", "root", "extendedKeyUsage=clientAuth"),
  operator: certificate("operator", "root", "extendedKeyUsage=clientAuth"),
  outsider: certificate("outsider", "stranger", "extendedKeyUsage=clientAuth"),
};

const V1 = "client.authentication.k8s.io/v1";
const execCredential = (status, apiVersion = V1) => JSON.stringify({ kind: "ExecCredential", apiVersion, status });
const jwt = (sub, seconds) =>
  [{ alg: "none" }, { sub, exp: Math.floor(Date.now() / 1000) + seconds }, "signature"]
    .map((part) => Buffer.from(JSON.stringify(part)).toString("base64url"))
    .join(".");

/** The servers, files and environment of one test. */
class Site {
  folder = fs.mkdtempSync(path.join(os.tmpdir(), "muster-access-"));
  /** Who the API server took each request to be from. */
  requests = [];
  tunnels = [];
  connections = 0;
  #api;
  #servers = [];
  #sockets = [];
  #environment = { ...process.env };

  constructor() {
    for (const name of Object.keys(process.env)) if (/^(https?|no)_proxy$/i.test(name)) delete process.env[name];
    process.env.PATH = `${this.folder}/bin:${process.env.PATH}`;
  }

  close() {
    for (const server of this.#servers) server.close();
    for (const socket of this.#sockets) socket.destroy();
    for (const name of Object.keys(process.env)) if (!(name in this.#environment)) delete process.env[name];
    Object.assign(process.env, this.#environment);
    fs.rmSync(this.folder, { recursive: true });
  }

  file(name, content, mode) {
    const file = path.join(this.folder, name);
    fs.mkdirSync(path.dirname(file), { recursive: true });
    fs.writeFileSync(file, content, { mode });
    return file;
  }

  /** A program on PATH that notes how it was run, and then runs the shell script. */
  program(name, script) {
    const note = `printf '%s\\t%s\\t%s\\n' "$*" "$AWS_PROFILE" "$(echo "$KUBERNETES_EXEC_INFO")" >> ${this.folder}/runs`;
    return this.file(`bin/${name}`, `#!/bin/sh\n${note}\n${script}\n`, 0o755);
  }

  get runs() {
    const lines = fs.readFileSync(path.join(this.folder, "runs"), { encoding: "utf8", flag: "a+" }).split("\n");
    return lines.filter(Boolean).map((line) => {
      const [args, profile, info] = line.split("\t");
      return { args, profile, info: info && JSON.parse(info) };
    });
  }

  forget() {
    this.file("runs", "");
    this.requests = [];
    this.tunnels = [];
  }

  async listen(server) {
    this.#servers.push(server.on("connection", (socket) => this.#sockets.push(socket.on("error", () => {}))));
    await once(server.listen(0, "127.0.0.1"), "listening");
    return server.address().port;
  }

  async closedPort() {
    const server = net.createServer();
    const port = await this.listen(server);
    await once(server.close(), "close");
    return port;
  }

  /** Opens the API server's port, so that a kubeconfig can name it before `apiServer` says how it behaves. */
  static async open() {
    const site = new Site();
    site.port = await site.listen(
      net.createServer((socket) => (site.connections++, site.#api.emit("connection", socket))),
    );
    site.apiServer();
    return site;
  }

  /** Answers `/version` to whomever `accepts` likes: by default, anyone with a token or a certificate of its root. */
  apiServer({ tls = pki.server, accepts = (caller) => caller.authorization || caller.certificate } = {}) {
    const answer = (request, response) => {
      const { socket, headersDistinct: headers } = request;
      const caller = {
        path: request.url.split("?")[0],
        serverName: socket.servername || undefined,
        certificate: socket.authorized ? socket.getPeerCertificate().subject?.CN : undefined,
        authorization: request.headers.authorization,
        ...Object.fromEntries(Object.entries(headers).filter(([name]) => name.startsWith("impersonate-"))),
      };
      this.requests.push(caller);
      const [code, body] = accepts(caller)
        ? [200, { major: "1", minor: "34", gitVersion: "v1.34.3" }]
        : [401, { kind: "Status", apiVersion: "v1", status: "Failure", code: 401, message: "Unauthorized" }];
      response.writeHead(code, { "Content-Type": "application/json" }).end(JSON.stringify(body));
    };
    const options = { ca: pki.root.cert, requestCert: true, rejectUnauthorized: false, ...tls };
    this.#api = tls ? https.createServer(options, answer) : http.createServer(answer);
  }

  /** Whatever address is asked for, a proxy connects to this site's API server. */
  #tunnel(socket, address, reply) {
    this.tunnels.push(address);
    const onward = net.connect(this.port, "127.0.0.1", () => socket.write(reply));
    socket.pipe(onward.on("error", () => {})).pipe(socket);
  }

  async httpProxy({ login, tls, answers } = {}) {
    const forward = (request, response) => {
      this.tunnels.push(request.url.split("?")[0]);
      const target = { host: "127.0.0.1", port: this.port, path: new URL(request.url).pathname };
      http.get(target, (answer) => answer.pipe(response.writeHead(answer.statusCode, answer.headers)));
    };
    const server = tls ? https.createServer(tls, forward) : http.createServer(forward);
    server.on("connect", ({ url, headers }, socket) => {
      const isKnown = !login || headers["proxy-authorization"] === `Basic ${btoa(login)}`;
      const refusal = isKnown ? answers : 407;
      if (refusal) socket.end(`HTTP/1.1 ${refusal} ${http.STATUS_CODES[refusal]}\r\n\r\n`);
      else
        this.#tunnel(
          socket.on("error", () => {}),
          url,
          "HTTP/1.1 200 OK\r\n\r\n",
        );
    });
    return `127.0.0.1:${await this.listen(server)}`;
  }

  /** SOCKS 5, for addresses given by name. */
  async socksProxy(login) {
    const serve = async (socket) => {
      const exchange = async (...bytes) => (socket.write(Buffer.from(bytes)), (await once(socket, "data"))[0]);
      await once(socket, "data");
      let message = await exchange(5, login ? 2 : 0);
      if (login) {
        const [name, password] = [message.subarray(2, 2 + message[1]), message.subarray(3 + message[1])];
        if (`${name}:${password}` !== login) return socket.end(Buffer.from([1, 1]));
        message = await exchange(1, 0);
      }
      const address = `${message.subarray(5, -2)}:${message.readUInt16BE(message.length - 2)}`;
      this.#tunnel(socket, address, Buffer.from([5, 0, 0, 1, 0, 0, 0, 0, 0, 0]));
    };
    return `127.0.0.1:${await this.listen(net.createServer((socket) => void serve(socket).catch(() => {})))}`;
  }

  /** An OpenID provider, and the `auth-provider` config of a client whose id-token has expired. */
  async identityProvider({ secretIn = "header", rotates = false } = {}) {
    const idToken = jwt("renewed", 3600);
    let exchanges = 0;
    const port = await this.listen(
      https.createServer(pki.server, async (request, response) => {
        const send = (code, body) =>
          response.writeHead(code, { "Content-Type": "application/json" }).end(JSON.stringify(body));
        if (request.url === "/dex/.well-known/openid-configuration") {
          return send(200, { token_endpoint: `https://127.0.0.1:${port}/dex/token` });
        }
        const form = new URLSearchParams(await text(request));
        const inHeader = decodeURIComponent(atob(request.headers.authorization?.slice(6) ?? ""));
        const client = secretIn === "header" ? inHeader : `${form.get("client_id")}:${form.get("client_secret")}`;
        if (client !== "kubernetes:s3cr+t") return send(401, { error: "invalid_client" });
        if (form.get("refresh_token") !== valid) return send(400, { error: "invalid_grant" });
        if (rotates) valid = `refresh-${port}-${++exchanges}`;
        send(200, { access_token: "unused", token_type: "bearer", id_token: idToken, refresh_token: valid });
      }),
    );
    let valid = `refresh-${port}-0`;
    return {
      "idp-issuer-url": `https://127.0.0.1:${port}/dex`,
      "idp-certificate-authority-data": btoa(pki.root.cert),
      "client-id": "kubernetes",
      "client-secret": "s3cr+t",
      "id-token": jwt("expired", -60),
      "refresh-token": valid,
    };
  }

  /** A kubeconfig for the API server, as an object. */
  kubeconfig({ name = "main", cluster, user }) {
    const server = `https://127.0.0.1:${this.port}`;
    return {
      apiVersion: "v1",
      kind: "Config",
      preferences: {},
      "current-context": name,
      clusters: [{ name, cluster: { server, "certificate-authority-data": btoa(pki.root.cert), ...cluster } }],
      contexts: [{ name, context: { cluster: name, user: name } }],
      users: [{ name, user }],
    };
  }
}

module.exports = { Site, V1, execCredential, jwt, pki };
