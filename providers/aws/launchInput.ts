import type { _InstanceType, BlockDeviceMapping, ResourceType, RunInstancesCommandInput } from "@aws-sdk/client-ec2";
import { gzipSync } from "node:zlib";
import type { Tags } from "../cloud/tags.js";
import type { MachineRequest } from "../contract.js";
import type { Blueprint } from "./blueprint.js";
import { toTagList } from "./instances.js";
import type { AwsSettings } from "./settings.js";

const MOST_USER_DATA_BYTES = 16_384;

export interface Launch {
  settings: AwsSettings;
  blueprint: Blueprint;
  request: MachineRequest;
  tags: Tags;
}

/** The `RunInstances` request for one machine, without its client token. */
export function launchInput(launch: Launch, subnetId: string | undefined): RunInstancesCommandInput {
  const { settings, blueprint, request, tags } = launch;
  const { launchTemplate, image, instanceTypes } = blueprint;
  const { instanceProfile, metadata } = settings;
  const spot = request.placement?.spot ?? settings.spot;
  const tagged: ResourceType[] = ["instance", "volume", "network-interface"];
  return {
    MinCount: 1,
    MaxCount: 1,
    LaunchTemplate: launchTemplate && { LaunchTemplateId: launchTemplate.id, Version: launchTemplate.version },
    ImageId: image.ImageId,
    InstanceType: (request.placement?.size ?? instanceTypes[0]) as _InstanceType,
    ...network(launch, subnetId),
    BlockDeviceMappings: volumes(launch),
    IamInstanceProfile: instanceProfile
      ? { [instanceProfile.startsWith("arn:") ? "Arn" : "Name"]: instanceProfile }
      : undefined,
    KeyName: settings.keyName,
    MetadataOptions: {
      HttpTokens: "required",
      ...launchTemplate?.data.MetadataOptions,
      ...(metadata?.requireTokens !== undefined && { HttpTokens: metadata.requireTokens ? "required" : "optional" }),
      ...(metadata?.hopLimit && { HttpPutResponseHopLimit: metadata.hopLimit }),
    },
    InstanceMarketOptions: spot
      ? { MarketType: "spot", SpotOptions: { SpotInstanceType: "one-time", InstanceInterruptionBehavior: "terminate" } }
      : undefined,
    TagSpecifications: tagged.map((ResourceType) => ({ ResourceType, Tags: toTagList(tags) })),
    UserData: encodeUserData(request.join.userData),
  };
}

/** EC2 refuses a subnet or security groups beside network interfaces, so with those they go into the interfaces. */
function network({ settings, blueprint }: Launch, SubnetId: string | undefined): Partial<RunInstancesCommandInput> {
  const interfaces = blueprint.launchTemplate?.data.NetworkInterfaces;
  if (!interfaces?.length) return { SubnetId, SecurityGroupIds: settings.securityGroupIds };
  return {
    NetworkInterfaces: interfaces.map((given, index) => ({
      DeviceIndex: index,
      DeleteOnTermination: true,
      ...given,
      SubnetId: (given.DeviceIndex ?? index) === 0 ? (SubnetId ?? given.SubnetId) : (given.SubnetId ?? SubnetId),
      Groups: (given.DeviceIndex ?? index) === 0 ? (settings.securityGroupIds ?? given.Groups) : given.Groups,
    })),
  };
}

/** Whether a volume outlives its instance varies by image, so each is named. Only a launch template can keep one. */
function volumes({ settings: { disk = {} }, blueprint: { image, launchTemplate } }: Launch): BlockDeviceMapping[] {
  const mappings = new Map<string | undefined, BlockDeviceMapping>();
  for (const { DeviceName, Ebs } of image.BlockDeviceMappings ?? []) {
    if (!Ebs) continue;
    mappings.set(DeviceName, { DeviceName, Ebs: { VolumeSize: Ebs.VolumeSize, DeleteOnTermination: true } });
  }
  for (const given of launchTemplate?.data.BlockDeviceMappings ?? []) {
    const Ebs = given.Ebs && { DeleteOnTermination: true, ...mappings.get(given.DeviceName)?.Ebs, ...given.Ebs };
    mappings.set(given.DeviceName, { ...given, Ebs });
  }
  const root = mappings.get(image.RootDeviceName)?.Ebs;
  if (root) {
    root.VolumeSize = disk.sizeGb ?? root.VolumeSize;
    root.VolumeType = disk.type ?? root.VolumeType;
    root.Iops = disk.iops ?? root.Iops;
    root.Throughput = disk.throughput ?? root.Throughput;
    root.Encrypted = disk.kmsKeyId ? true : (disk.encrypted ?? root.Encrypted);
    root.KmsKeyId = disk.kmsKeyId ?? root.KmsKeyId;
  }
  return [...mappings.values()];
}

/** Both cloud-init and nodeadm read gzip. Plain text is kept where it fits, since people read it in the console. */
function encodeUserData(text: string): string {
  const plain = Buffer.from(text);
  const bytes = plain.length <= MOST_USER_DATA_BYTES ? plain : gzipSync(plain, { level: 9 });
  if (bytes.length <= MOST_USER_DATA_BYTES) return bytes.toString("base64");
  throw new Error(
    `join: the user data is ${bytes.length} bytes even when compressed, and EC2 takes ${MOST_USER_DATA_BYTES}. ` +
      "Move long commands into the image, or have them download a script",
  );
}
