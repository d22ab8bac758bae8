import type { ImageReference, NetworkProfile, OSDisk, VirtualMachine } from "@azure/arm-compute";
import { ProviderError } from "../builtIn.js";
import { tagsForNewMachine } from "../cloud/tags.js";
import type { MachineRequest } from "../contract.js";
import { TAG_RULES } from "./fields.js";
import type { AzureSettings } from "./settings.js";
import { placementFor } from "./template.js";

const MOST_CUSTOM_DATA_BYTES = 65_535;
/** As a maximum price, it means the on-demand price, so a machine is never evicted for its price. */
export const ON_DEMAND_PRICE = -1;

/** A virtual machine with everything it needs declared inside it, so that one delete leaves nothing. */
export function defineVirtualMachine(
  request: MachineRequest,
  settings: AzureSettings,
  location: string,
): VirtualMachine {
  const { zone, size, spot } = placementFor(request, settings);
  const { identityIds = [], trustedLaunch, encryptionAtHost, adminUsername = "azureuser" } = settings;
  const authorizedKey = { path: `/home/${adminUsername}/.ssh/authorized_keys`, keyData: settings.sshPublicKey };
  return {
    location,
    zones: zone ? [zone] : undefined,
    tags: tagsForNewMachine(request, settings.tags ?? {}, TAG_RULES),
    plan: settings.plan,
    hardwareProfile: { vmSize: size },
    storageProfile: { imageReference: imageReference(settings.image), osDisk: osDisk(settings) },
    osProfile: {
      computerName: request.name,
      adminUsername,
      // Not the `userData` field, which every pod could read back from the metadata service.
      customData: customData(request),
      linuxConfiguration: { disablePasswordAuthentication: true, ssh: { publicKeys: [authorizedKey] } },
    },
    networkProfile: networkProfile(request.name, settings),
    // The serial log is the only way to see why a machine did not join.
    diagnosticsProfile: { bootDiagnostics: { enabled: true } },
    ...(spot && { priority: "Spot", evictionPolicy: "Delete", billingProfile: { maxPrice: ON_DEMAND_PRICE } }),
    ...(identityIds.length > 0 && {
      identity: { type: "UserAssigned", userAssignedIdentities: Object.fromEntries(identityIds.map((id) => [id, {}])) },
    }),
    ...((trustedLaunch || encryptionAtHost) && {
      securityProfile: {
        ...(encryptionAtHost && { encryptionAtHost }),
        ...(trustedLaunch && {
          securityType: "TrustedLaunch",
          uefiSettings: { secureBootEnabled: true, vTpmEnabled: true },
        }),
      },
    }),
  };
}

function customData({ name, join }: MachineRequest): string {
  const bytes = Buffer.from(join.userData);
  if (bytes.length <= MOST_CUSTOM_DATA_BYTES) return bytes.toString("base64");
  throw new ProviderError(
    `The user data of machine ${name} is ${bytes.length} bytes, and Azure takes at most ${MOST_CUSTOM_DATA_BYTES}. ` +
      "Shorten the commands under join, or move them into the image.",
    "UserDataTooLarge",
  );
}

function imageReference(image: string): ImageReference {
  if (/^\/CommunityGalleries\//i.test(image)) return { communityGalleryImageId: image };
  if (/^\/SharedGalleries\//i.test(image)) return { sharedGalleryImageId: image };
  if (image.startsWith("/")) return { id: image };
  const [publisher, offer, sku, version] = image.split(":");
  return { publisher, offer, sku, version };
}

function osDisk({ disk: { sizeGb, type, encryptionSetId } = {} }: AzureSettings): OSDisk {
  const ephemeral = type === "Ephemeral";
  const managedDisk = {
    ...(type && !ephemeral && { storageAccountType: type }),
    ...(encryptionSetId && { diskEncryptionSet: { id: encryptionSetId } }),
  };
  return {
    createOption: "FromImage",
    deleteOption: "Delete",
    diskSizeGB: sizeGb,
    ...(Object.keys(managedDisk).length > 0 && { managedDisk }),
    ...(ephemeral && { caching: "ReadOnly", diffDiskSettings: { option: "Local" } }),
  };
}

function networkProfile(name: string, settings: AzureSettings): NetworkProfile {
  const { tags, networkSecurityGroupId } = settings;
  const references = (ids?: string[]) => ids?.map((id) => ({ id }));
  const address = {
    name: "primary",
    primary: true,
    subnet: { id: settings.subnetId },
    applicationSecurityGroups: references(settings.applicationSecurityGroupIds),
    loadBalancerBackendAddressPools: references(settings.backendPoolIds),
    ...(settings.publicIp && {
      publicIPAddressConfiguration: {
        name,
        tags,
        sku: { name: "Standard" },
        publicIPAllocationMethod: "Static",
        deleteOption: "Delete",
      },
    }),
  };
  return {
    networkApiVersion: "2022-11-01",
    networkInterfaceConfigurations: [
      {
        name,
        tags,
        primary: true,
        deleteOption: "Delete",
        enableIPForwarding: settings.ipForwarding,
        enableAcceleratedNetworking: settings.acceleratedNetworking,
        networkSecurityGroup: networkSecurityGroupId ? { id: networkSecurityGroupId } : undefined,
        ipConfigurations: [address],
      },
    ],
  };
}
