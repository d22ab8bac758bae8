const pulumi = require("@pulumi/pulumi");
const assert = require("node:assert/strict");
const { EksNodePool } = require("pulumi-muster/aws");
const { toEksCluster } = require("../../dist/components/aws/cluster");
const { checkInputs } = require("../../dist/inputs/parse");
const { nodePoolInputs } = require("../../dist/resources/pool/inputs");
const { declareUnderMocks, exampleProgram } = require("../clouds/mocks");

const CLUSTER = {
  name: "production",
  arn: "arn:aws:eks:eu-west-1:123456789012:cluster/production",
  status: "ACTIVE",
  endpoint: "https://cluster.invalid",
  certificateAuthorities: [{ data: "Y2E=" }],
  accessConfigs: [{ authenticationMode: "API" }],
  kubernetesNetworkConfigs: [{ ipFamily: "ipv4", serviceIpv4Cidr: "10.100.0.0/16" }],
  vpcConfig: { vpcId: "vpc-0000000c", clusterSecurityGroupId: "sg-0000000c" },
};
const IDS = { SecurityGroup: "sg-00000001", LaunchTemplate: "lt-00000001" };
const ARGS = {
  clusterName: "production",
  size: 3,
  version: "1.34",
  instanceTypes: ["m7i.large"],
  subnetIds: ["subnet-00000001"],
};

async function declare(program, { cluster, config } = {}) {
  const lookUps = [];
  const declared = await declareUnderMocks(program, {
    config,
    // So the pool comes after these only if it waits for them.
    slow: /AccessEntry|Attachment|Rule/,
    resource: (kind, name) => ({
      id: IDS[kind],
      state: { name: `${name}-1234`, arn: `arn:${kind}`, latestVersion: 7 },
    }),
    call({ token, inputs }) {
      lookUps.push(inputs.name);
      return token.includes("getCluster") ? { ...CLUSTER, ...cluster } : { value: "ami-0000000f" };
    },
  });
  return { ...declared, lookUps };
}

const declarePool = (args, options) => declare(() => new EksNodePool("workers", { ...ARGS, ...args }), options);

describe("EksNodePool, under mocks", () => {
  it("gives the nodes a role that may join, before there are any", async () => {
    const { Role, RolePolicyAttachment, InstanceProfile, AccessEntry, finished } = await declarePool();
    assert.deepEqual(JSON.parse(Role[0].assumeRolePolicy).Statement[0].Principal, { Service: "ec2.amazonaws.com" });
    assert.deepEqual(RolePolicyAttachment.map(({ role, policyArn }) => `${role} ${policyArn}`).sort(), [
      "workers-1234 arn:aws:iam::aws:policy/AmazonEC2ContainerRegistryPullOnly",
      "workers-1234 arn:aws:iam::aws:policy/AmazonEKSWorkerNodePolicy",
      "workers-1234 arn:aws:iam::aws:policy/AmazonEKS_CNI_Policy",
    ]);
    assert.deepEqual(InstanceProfile, [{ role: "workers-1234" }]);
    assert.deepEqual(AccessEntry, [{ clusterName: "production", principalArn: "arn:Role", type: "EC2_LINUX" }]);
    assert.equal(finished.at(-1), "Pool");
  });

  it("keeps the template and the settings that users' revisions are made from", async () => {
    const { LaunchTemplate, pool, lookUps } = await declarePool();
    assert.deepEqual(LaunchTemplate, [
      {
        iamInstanceProfile: { arn: "arn:InstanceProfile" },
        vpcSecurityGroupIds: ["sg-0000000c", "sg-00000001"],
        metadataOptions: { httpEndpoint: "enabled", httpTokens: "required", httpPutResponseHopLimit: 1 },
      },
    ]);
    assert.deepEqual(pool.machine.aws, {
      region: "eu-west-1",
      imageId: "ami-0000000f",
      launchTemplate: { id: "lt-00000001", version: "7" },
      instanceTypes: ARGS.instanceTypes,
      subnetIds: ARGS.subnetIds,
      disk: { type: "gp3", encrypted: true },
      tags: { "kubernetes.io/cluster/production": "owned" },
    });
    assert.deepEqual(pool.join, {
      eks: { clusterName: "production", serviceCidr: "10.100.0.0/16", server: CLUSTER.endpoint, caCertificate: "Y2E=" },
    });
    assert.ok(
      lookUps.includes("/aws/service/eks/optimized-ami/1.34/amazon-linux-2023/x86_64/standard/recommended/image_id"),
    );
    assert.deepEqual(checkInputs(nodePoolInputs, pool), []);
  });

  it("reaches the cluster through the AWS CLI, as the stack's profile and role", async () => {
    const config = { "aws:profile": "ops", "aws:assumeRoles": '[{"roleArn":"arn:admin"}]' };
    const { clusters, users } = JSON.parse((await declarePool({}, { config })).pool.kubeconfig);
    const { command, args } = users[0].user.exec;
    assert.deepEqual(clusters[0].cluster, { server: CLUSTER.endpoint, "certificate-authority-data": "Y2E=" });
    assert.equal(
      [command, ...args].join(" "),
      "aws eks get-token --cluster-name production --region eu-west-1 --output json --profile ops --role-arn arn:admin",
    );
  });

  it("passes on what the user sets, also as Outputs", async () => {
    const { pool, lookUps, LaunchTemplate, RolePolicyAttachment, SecurityGroupIngressRule } = await declarePool({
      clusterName: pulumi.output("production"),
      version: "1.34.3",
      imageId: pulumi.output("ami-00000002"),
      securityGroupIds: [pulumi.output("sg-00000002")],
      disk: { sizeGb: 80, type: "io2" },
      spot: true,
      tags: { team: pulumi.output("web") },
      labels: { tier: "web" },
      join: { before: ["true"] },
      policyArns: { logs: pulumi.output("arn:logs") },
      ingress: {
        ssh: { port: "22", from: pulumi.output("sg-00000003") },
        games: { port: 7000, toPort: 7100, protocol: "udp", from: "10.0.0.0/8" },
      },
    });
    const { imageId, disk, spot, tags } = pool.machine.aws;
    assert.deepEqual([imageId, spot, tags.team, lookUps], ["ami-00000002", true, "web", ["production"]]);
    assert.deepEqual(disk, { sizeGb: 80, type: "io2", encrypted: true });
    assert.deepEqual([pool.labels, pool.join.eks.before], [{ tier: "web" }, ["true"]]);
    assert.equal(LaunchTemplate[0].vpcSecurityGroupIds[2], "sg-00000002");
    assert.ok(RolePolicyAttachment.some(({ policyArn }) => policyArn === "arn:logs"));
    const securityGroupId = IDS.SecurityGroup;
    assert.deepEqual(
      SecurityGroupIngressRule.sort((a, b) => a.fromPort - b.fromPort),
      [
        { securityGroupId, ipProtocol: "tcp", fromPort: 22, toPort: 22, referencedSecurityGroupId: "sg-00000003" },
        { securityGroupId, ipProtocol: "udp", fromPort: 7000, toPort: 7100, cidrIpv4: "10.0.0.0/8" },
      ],
    );
    assert.deepEqual(checkInputs(nodePoolInputs, pool), []);
  });

  it("follows the cluster's partition and address family, and the architecture", async () => {
    const cluster = {
      arn: "arn:aws-cn:eks:cn-north-1:123456789012:cluster/production",
      kubernetesNetworkConfigs: [{ ipFamily: "ipv6", serviceIpv4Cidr: "", serviceIpv6Cidr: "fd00::/108" }],
    };
    const { pool, RolePolicyAttachment, lookUps } = await declarePool(
      { architecture: "arm64", version: "v1.33" },
      { cluster },
    );
    assert.deepEqual([pool.machine.aws.region, pool.join.eks.serviceCidr], ["cn-north-1", "fd00::/108"]);
    assert.match(RolePolicyAttachment[0].policyArn, /^arn:aws-cn:iam/);
    assert.match(lookUps.join(), /\/1\.33\/amazon-linux-2023\/arm64\//);
  });

  it("refuses bad inputs by name", async () => {
    for (const [args, message] of [
      [{ subnetIds: undefined }, /workers: subnetIds: is required/],
      [{ instanceType: "m7i.large" }, /unknown key "instanceType"; accepted: clusterName, .*instanceTypes/],
      [{ version: "1.34.3" }, /version: the recommended image brings its own patch/],
      [{ ingress: { ssh: { port: 22, from: "office" } } }, /ingress.ssh.from: expected an address range/],
      [{ policyArns: pulumi.output({}) }, /policyArns: its keys name resources/],
    ]) {
      await assert.rejects(declarePool(args), message);
    }
  });

  it("refuses a cluster that nodes could not join", () => {
    const accessConfigs = [{ authenticationMode: "CONFIG_MAP" }];
    assert.throws(() => toEksCluster({ ...CLUSTER, accessConfigs }), /clusterName: production takes no access entries/);
    assert.throws(() => toEksCluster({ ...CLUSTER, status: "CREATING", endpoint: "" }), /is CREATING/);
  });

  it("runs examples/aws", async () => {
    const settings = { clusterName: "production", subnetIds: '["subnet-00000001"]', version: "1.34", size: "5" };
    const config = Object.fromEntries(Object.entries(settings).map(([key, value]) => [`muster:${key}`, value]));
    const { pool } = await declare(exampleProgram("examples/aws"), { config });
    assert.deepEqual([pool.size, pool.machine.aws.instanceTypes], ["5", ["m7i.large", "m6i.large"]]);
    assert.deepEqual(checkInputs(nodePoolInputs, pool), []);
  });
});
