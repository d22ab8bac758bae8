#!/usr/bin/python3
"""Stands in for `k3s` or `rke2`, and runs a real containerd and kubelet.

It reads its configuration, its token and its server's answers by the rules of k3s's pkg/configfilearg,
pkg/cli/cmds/agent.go, pkg/clientaccess and pkg/agent, and of RKE2's pkg/cli/cmds. Where they only warn, it exits.
"""
import base64, ctypes, glob, hashlib, json, os, re, signal, socket, ssl, subprocess, sys, time, urllib.request

PROGRAM, VERSION = "@PROGRAM@", "@VERSION@"
AGENT = f"/var/lib/rancher/{PROGRAM}/agent"
SOCKET = "/run/k3s/containerd/containerd.sock"

FLAGS = """config debug v vmodule log alsologtostderr token token-file server data-dir node-name with-node-id node-label
node-taint image-credential-provider-bin-dir image-credential-provider-config selinux lb-server-port
protect-kernel-defaults container-runtime-endpoint default-runtime pause-image snapshotter private-registry
disable-default-registry-endpoint nonroot-devices airgap-extra-registry node-ip bind-address node-external-ip
node-internal-dns node-external-dns resolv-conf kubelet-arg kube-proxy-arg enable-pprof """ + {
    "k3s": """image-service-endpoint flannel-iface flannel-conf flannel-cni-conf rootless prefer-bundled-bin docker
vpn-auth vpn-auth-file disable-apiserver-lb""",
    "rke2": """kube-proxy-image runtime-image kubelet-path cloud-provider-name cloud-provider-config profile
node-name-from-cloud-provider-metadata control-plane-resource-requests control-plane-resource-limits
control-plane-probe-configuration kube-proxy-extra-mount kube-proxy-extra-env""",
}[PROGRAM]


def as_list(value):
    return value if isinstance(value, list) else [value]


def read_config(main):
    import yaml

    values = {}
    for path in glob.glob(main) + sorted(glob.glob(f"{main}.d/*.yaml")):
        for written, value in (yaml.safe_load(open(path, "rb")) or {}).items():
            key = written.removesuffix("+")
            if key not in FLAGS.split():
                sys.exit(f"Unknown flag --{key} found in config.yaml")
            values[key] = as_list(values.get(key, [])) + as_list(value) if written != key else value
    return values


def write(path, text):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w") as file:
        file.write(text)
    return path


def enrol(config):
    """Gets the kubelet's certificate, by the one it has or else by the token. Returns the API server's address."""
    token = re.fullmatch(r"K10([0-9a-f]{64})::(.+)", open(config["token-file"]).read().strip())
    if not token:
        sys.exit("the token does not include a CA hash")
    get = lambda path, context, headers={}: urllib.request.urlopen(
        urllib.request.Request(config["server"] + path, headers=headers), context=context
    ).read()
    authority = get("/cacerts", ssl._create_unverified_context())
    if hashlib.sha256(authority).hexdigest() != token[1]:
        sys.exit("token CA hash does not match the Cluster CA certificate hash")
    context = ssl.create_default_context(cafile=write(f"{AGENT}/server-ca.crt", authority.decode()))
    if os.path.exists(f"{AGENT}/client-kubelet.crt"):
        context.load_cert_chain(f"{AGENT}/client-kubelet.crt", f"{AGENT}/client-kubelet.key")
    if re.fullmatch(r"[a-z0-9]{6}\.[a-z0-9]{16}", token[2]):
        authorization = f"Bearer {token[2]}"
    else:
        authorization = "Basic " + base64.b64encode(f"node:{token[2].split(':', 1)[1]}".encode()).decode()
    if not os.path.exists("/etc/rancher/node/password"):
        write("/etc/rancher/node/password", os.urandom(16).hex())
    headers = {
        "Authorization": authorization,
        f"{PROGRAM}-Node-Name": config["node-name"],
        f"{PROGRAM}-Node-Password": open("/etc/rancher/node/password").read(),
    }
    answer = json.loads(get(f"/v1-{PROGRAM}/client-kubelet.crt", context, headers))
    write(f"{AGENT}/client-kubelet.key", answer["key"])
    write(f"{AGENT}/client-kubelet.crt", answer["certificate"])
    write(f"{AGENT}/etc/{PROGRAM}-agent-load-balancer.json", json.dumps({"ServerURL": config["server"]}))
    return answer["apiServer"]


def start(*command):
    die_with_parent = lambda: ctypes.CDLL(None).prctl(1, signal.SIGKILL)
    environment = {key: value for key, value in os.environ.items() if key != "NOTIFY_SOCKET"}
    return subprocess.Popen(command, preexec_fn=die_with_parent, env=environment)


def start_containerd(config):
    cri = 'plugins."io.containerd.grpc.v1.cri"'
    text = f"""version = 2
root = "{AGENT}/containerd"
state = "/run/k3s/containerd"
grpc.address = "{SOCKET}"
[{cri}]
sandbox_image = "{config['pause-image']}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
[{cri}.cni]
bin_dir = "/usr/lib/cni"
[{cri}.containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
[{cri}.containerd.runtimes.runc.options]
SystemdCgroup = true
"""
    start("containerd", "--log-level=warn", "--config", write(f"{AGENT}/etc/containerd/config.toml", text))
    for archive in glob.glob(f"{AGENT}/images/*.tar"):
        while subprocess.run(["ctr", "-a", SOCKET, "-n", "k8s.io", "images", "import", archive]).returncode:
            time.sleep(0.2)


def start_kubelet(config, api_server):
    taints = [re.fullmatch(r"([^=:,]+)(?:=([^=:,]*))?:(\w+)", taint) for taint in as_list(config.get("node-taint", []))]
    defaults = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "cgroupDriver": "systemd",
        "containerRuntimeEndpoint": f"unix://{SOCKET}",
        "registerWithTaints": [{"key": taint[1], "value": taint[2], "effect": taint[3]} for taint in taints],
    }
    write(f"{AGENT}/etc/kubelet.conf.d/00-{PROGRAM}-defaults.conf", json.dumps(defaults))
    kubeconfig = f"""apiVersion: v1
kind: Config
current-context: Default
contexts: [{{ name: Default, context: {{ cluster: local, user: user }} }}]
clusters:
- name: local
  cluster:
    server: {api_server}
    certificate-authority: {AGENT}/server-ca.crt
users:
- name: user
  user:
    client-certificate: {AGENT}/client-kubelet.crt
    client-key: {AGENT}/client-kubelet.key
"""
    if "node-label" in config:
        sys.exit("node-label would be set on the Node again at each start")
    return start(
        "/opt/kubelet",
        f"--version={VERSION}",
        f"--config-dir={AGENT}/etc/kubelet.conf.d",
        f"--kubeconfig={write(f'{AGENT}/kubelet.kubeconfig', kubeconfig)}",
        f"--hostname-override={config['node-name']}",
        *[f"--{argument.removeprefix('--')}" for argument in as_list(config.get("kubelet-arg", []))],
    )


def run_agent():
    config = read_config(f"/etc/rancher/{PROGRAM}/config.yaml")
    api_server = enrol(config)
    start_containerd(config)
    kubelet = start_kubelet(config, api_server)
    socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"READY=1", os.environ["NOTIFY_SOCKET"])
    sys.exit(f"Kubelet exited: {kubelet.wait()}")


if sys.argv[1:] == ["--version"]:
    print(f"{PROGRAM} version {VERSION} (0123abcd)\ngo version go1.24.11")
elif sys.argv[1:] == ["agent"]:
    run_agent()
else:
    sys.exit(f"unexpected arguments: {sys.argv[1:]}")
