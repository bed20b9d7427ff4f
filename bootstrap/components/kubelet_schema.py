"""The fields of KubeletConfiguration (kubelet.config.k8s.io/v1beta1) and their types."""

from bootstrap.components.yaml_schema import ListOf, MapOf, Pattern, Schema

# The last minor version whose fields were compared with a final release of Kubernetes.
LAST_COMPLETE_MINOR = (1, 36)
FIRST_MINOR_BY_FIELD = {
    "memoryReservationPolicy": (1, 36),
    "tlsCurvePreferences": (1, 36),
    "defaultPodSysctls": (1, 37),
}

_NUMBER = r"(\d+\.?\d*|\.\d+)"
_MULTIPLE = rf"{_NUMBER}([KMGTPE]i|[kMGTPE]|[eE]\+?\d+)"
# Kubernetes reads 500m as half a byte, and 500 as 500 bytes.
_BYTES = rf"0|\d{{5,}}|{_MULTIPLE}"
_BYTES_DESCRIPTION = "a size with its unit, such as 500Mi or 1Gi (m is thousandths of a byte; MB and GB are invalid)"
_SIZE = Pattern(_BYTES, _BYTES_DESCRIPTION)
_SIZE_THRESHOLD = Pattern(rf"{_BYTES}|{_NUMBER}%", f"a percentage, or {_BYTES_DESCRIPTION}")
_COUNT_THRESHOLD = Pattern(rf"{_NUMBER}%?|{_MULTIPLE}", 'a percentage or a count in quotes, such as "5%" or "1000"')
_DURATION = Pattern(rf"[-+]?(0|({_NUMBER}([nu\u00b5\u03bcm]?s|m|h))+)", "a duration in h, m or s, such as 90s or 168h")

_RESERVATIONS: Schema = {
    "cpu": Pattern(rf"{_NUMBER}m?", 'a count of CPUs in quotes, such as "1", or of thousandths, such as 500m'),
    "memory": _SIZE,
    "ephemeral-storage": _SIZE,
    "pid": Pattern(rf"\d+|{_MULTIPLE}", 'a count in quotes, such as "1000"'),
}
_FILESYSTEMS = ("nodefs", "imagefs", "containerfs")
_THRESHOLDS: dict[str, Schema] = {
    **{f"{resource}.available": _SIZE_THRESHOLD for resource in ("memory", "allocatableMemory", *_FILESYSTEMS)},
    **{f"{filesystem}.inodesFree": _COUNT_THRESHOLD for filesystem in _FILESYSTEMS},
    "pid.available": _COUNT_THRESHOLD,
}
_LOG_OUTPUT: Schema = {"splitStream": bool, "infoBufferSize": object}

_BOOLEAN_FIELDS = """
    cgroupsPerQOS cpuCFSQuota enableContentionProfiling enableControllerAttachDetach enableDebugFlagsHandler
    enableDebuggingHandlers enableProfilingHandler enableServer enableSystemLogHandler enableSystemLogQuery
    failCgroupV1 failSwapOn kernelMemcgNotification localStorageCapacityIsolation makeIPTablesUtilChains
    mergeDefaultEvictionSettings protectKernelDefaults registerNode rotateCertificates runOnce seccompDefault
    serializeImagePulls serverTLSBootstrap singleProcessOOMKill
"""
_INTEGER_FIELDS = """
    containerLogMaxFiles containerLogMaxWorkers eventBurst eventRecordQPS evictionMaxPodGracePeriod healthzPort
    imageGCHighThresholdPercent imageGCLowThresholdPercent iptablesDropBit iptablesMasqueradeBit kubeAPIBurst
    kubeAPIQPS maxOpenFiles maxParallelImagePulls maxPods nodeLeaseDurationSeconds nodeStatusMaxImages oomScoreAdj
    podPidsLimit podsPerCore port readOnlyPort registryBurst registryPullQPS
"""
_STRING_FIELDS = """
    address cgroupDriver cgroupRoot clusterDomain configMapAndSecretChangeDetectionStrategy containerRuntimeEndpoint
    contentType cpuManagerPolicy hairpinMode healthzBindAddress imagePullCredentialsVerificationPolicy
    imageServiceEndpoint kubeReservedCgroup kubeletCgroups memoryManagerPolicy podCIDR podLogsDir providerID
    reservedSystemCPUs resolvConf showHiddenMetricsForVersion staticPodPath staticPodURL systemCgroups
    systemReservedCgroup tlsCertFile tlsMinVersion tlsPrivateKeyFile topologyManagerPolicy topologyManagerScope
    volumePluginDir
"""
_DURATION_FIELDS = """
    containerLogMonitorInterval cpuCFSQuotaPeriod cpuManagerReconcilePeriod evictionPressureTransitionPeriod
    fileCheckFrequency httpCheckFrequency imageMaximumGCAge imageMinimumGCAge nodeStatusReportFrequency
    nodeStatusUpdateFrequency runtimeRequestTimeout shutdownGracePeriod shutdownGracePeriodCriticalPods
    streamingConnectionIdleTimeout syncFrequency volumeStatsAggPeriod
"""
_STRING_LIST_FIELDS = """
    allowedUnsafeSysctls clusterDNS enforceNodeAllocatable preloadedImagesVerificationAllowlist tlsCipherSuites
"""

KUBELET_SCHEMA: dict[str, Schema] = {
    "apiVersion": Pattern(r"kubelet\.config\.k8s\.io/v1beta1", "kubelet.config.k8s.io/v1beta1, or omit the key"),
    "kind": Pattern("KubeletConfiguration", "KubeletConfiguration, or omit the key"),
    **dict.fromkeys(_BOOLEAN_FIELDS.split(), bool),
    **dict.fromkeys(_INTEGER_FIELDS.split(), int),
    **dict.fromkeys(_STRING_FIELDS.split(), str),
    **dict.fromkeys(_DURATION_FIELDS.split(), _DURATION),
    **dict.fromkeys(_STRING_LIST_FIELDS.split(), ListOf(str)),
    **dict.fromkeys(("kubeReserved", "systemReserved"), _RESERVATIONS),
    **dict.fromkeys(("evictionHard", "evictionSoft", "evictionMinimumReclaim"), _THRESHOLDS),
    "authentication": {
        "anonymous": {"enabled": bool},
        "webhook": {"enabled": bool, "cacheTTL": _DURATION},
        "x509": {"clientCAFile": str},
    },
    "authorization": {"mode": str, "webhook": {"cacheAuthorizedTTL": _DURATION, "cacheUnauthorizedTTL": _DURATION}},
    "containerLogMaxSize": _SIZE,
    "cpuManagerPolicyOptions": MapOf(str),
    "crashLoopBackOff": {"maxContainerRestartPeriod": _DURATION},
    "defaultPodSysctls": MapOf(str),
    "evictionSoftGracePeriod": dict.fromkeys(_THRESHOLDS, _DURATION),
    "featureGates": MapOf(bool),
    "logging": {
        "format": str,
        "flushFrequency": object,
        "verbosity": int,
        "vmodule": ListOf({"filePattern": str, "verbosity": int}),
        "options": {"text": _LOG_OUTPUT, "json": _LOG_OUTPUT},
    },
    "memoryReservationPolicy": str,
    "memorySwap": {"swapBehavior": str},
    "memoryThrottlingFactor": float,
    "qosReserved": MapOf(str),
    "registerWithTaints": ListOf(dict.fromkeys(("key", "value", "effect", "timeAdded"), str)),
    "reservedMemory": ListOf({"numaNode": int, "limits": MapOf(object)}),
    "shutdownGracePeriodByPodPriority": ListOf({"priority": int, "shutdownGracePeriodSeconds": int}),
    "staticPodURLHeader": MapOf(ListOf(str)),
    "tlsCurvePreferences": ListOf(int),
    "topologyManagerPolicyOptions": MapOf(str),
    "tracing": {"endpoint": str, "samplingRatePerMillion": int},
    "userNamespaces": {"idsPerPod": int},
}
