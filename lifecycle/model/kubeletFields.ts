import { isRecord } from "../../inputs/parse.js";

const words = (text: string) => text.trim().split(/\s+/);

/** The fields of KubeletConfiguration v1beta1 from 1.25 to 1.37, by the path of the object that has them. */
const FIELDS = new Map(
  Object.entries({
    "": words(`
      address allowedUnsafeSysctls apiVersion authentication authorization cgroupDriver cgroupRoot cgroupsPerQOS
      clusterDNS clusterDomain configMapAndSecretChangeDetectionStrategy containerLogMaxFiles containerLogMaxSize
      containerLogMaxWorkers containerLogMonitorInterval containerRuntimeEndpoint contentType cpuCFSQuota
      cpuCFSQuotaPeriod cpuManagerPolicy cpuManagerPolicyOptions cpuManagerReconcilePeriod crashLoopBackOff
      defaultPodSysctls enableContentionProfiling enableControllerAttachDetach enableDebugFlagsHandler
      enableDebuggingHandlers enableProfilingHandler enableServer enableSystemLogHandler enableSystemLogQuery
      enforceNodeAllocatable eventBurst eventRecordQPS evictionHard evictionMaxPodGracePeriod evictionMinimumReclaim
      evictionPressureTransitionPeriod evictionSoft evictionSoftGracePeriod failCgroupV1 failSwapOn featureGates
      fileCheckFrequency hairpinMode healthzBindAddress healthzPort httpCheckFrequency imageGCHighThresholdPercent
      imageGCLowThresholdPercent imageMaximumGCAge imageMinimumGCAge imagePullCredentialsVerificationPolicy
      imageServiceEndpoint iptablesDropBit iptablesMasqueradeBit kernelMemcgNotification kind kubeAPIBurst kubeAPIQPS
      kubeReserved kubeReservedCgroup kubeletCgroups localStorageCapacityIsolation logging makeIPTablesUtilChains
      maxOpenFiles maxParallelImagePulls maxPods memoryManagerPolicy memoryReservationPolicy memorySwap
      memoryThrottlingFactor mergeDefaultEvictionSettings nodeLeaseDurationSeconds nodeStatusMaxImages
      nodeStatusReportFrequency nodeStatusUpdateFrequency oomScoreAdj podCIDR podLogsDir podPidsLimit podsPerCore port
      preloadedImagesVerificationAllowlist protectKernelDefaults providerID qosReserved readOnlyPort registerNode
      registerWithTaints registryBurst registryPullQPS reservedMemory reservedSystemCPUs resolvConf rotateCertificates
      runOnce runtimeRequestTimeout seccompDefault serializeImagePulls serverTLSBootstrap showHiddenMetricsForVersion
      shutdownGracePeriod shutdownGracePeriodByPodPriority shutdownGracePeriodCriticalPods singleProcessOOMKill
      staticPodPath staticPodURL staticPodURLHeader streamingConnectionIdleTimeout syncFrequency systemCgroups
      systemReserved systemReservedCgroup tlsCertFile tlsCipherSuites tlsCurvePreferences tlsMinVersion
      tlsPrivateKeyFile topologyManagerPolicy topologyManagerPolicyOptions topologyManagerScope tracing userNamespaces
      volumePluginDir volumeStatsAggPeriod`),
    authentication: words("anonymous webhook x509"),
    "authentication.anonymous": words("enabled"),
    "authentication.webhook": words("cacheTTL enabled"),
    "authentication.x509": words("clientCAFile"),
    authorization: words("mode webhook"),
    "authorization.webhook": words("cacheAuthorizedTTL cacheUnauthorizedTTL"),
    crashLoopBackOff: words("maxContainerRestartPeriod"),
    logging: words("flushFrequency format options verbosity vmodule"),
    memorySwap: words("swapBehavior"),
    tracing: words("endpoint samplingRatePerMillion"),
    userNamespaces: words("idsPerPod"),
  }),
);

/** The field that a key differs from only by case, dashes and at most one letter. */
export function intendedField(key: string, parent = ""): string | undefined {
  const plain = key.toLowerCase().replace(/[-_]/g, "");
  return FIELDS.get(parent)?.find((field) => isOneSlipApart(plain, field.toLowerCase()));
}

/** A letter is added, left out, replaced, or swapped with the next. */
function isOneSlipApart(a: string, b: string): boolean {
  let at = 0;
  while (at < a.length && a[at] === b[at]) at++;
  const restMatches = (inA: number, inB: number) => a.slice(at + inA) === b.slice(at + inB);
  const swapped = a[at] === b[at + 1] && a[at + 1] === b[at] && restMatches(2, 2);
  return restMatches(1, 0) || restMatches(0, 1) || restMatches(1, 1) || swapped;
}

/** The keys that a kubelet would ignore, each with the field that was probably meant. */
export function unknownFields(config: unknown, parent = ""): { path: string; intended?: string }[] {
  const known = FIELDS.get(parent);
  if (!known || !isRecord(config)) return [];
  return Object.entries(config).flatMap(([key, value]) => {
    const path = parent ? `${parent}.${key}` : key;
    return known.includes(key) ? unknownFields(value, path) : [{ path, intended: intendedField(key, parent) }];
  });
}
