package v1alpha1

// Condition types, shared by every kind.
const (
	// ConditionReady is true when the object matches its spec. An object that is asleep is still Ready.
	ConditionReady = "Ready"
	// ConditionProgressing is true only while a rollout or a run is under way.
	ConditionProgressing = "Progressing"
	// ConditionStalled is present only while the object has a problem that a person must fix.
	ConditionStalled = "Stalled"
	// ConditionAwake is false while the object is asleep or stopped. Its reason says why.
	ConditionAwake = "Awake"
)

// Further condition types of a RedroidTask.
const (
	// ConditionActive is true while any of its Jobs has not ended.
	ConditionActive = "Active"
	// ConditionComplete is true once a task with no schedule has succeeded on every device.
	ConditionComplete = "Complete"
	// ConditionFailed is true if the latest run on any device failed.
	ConditionFailed = "Failed"
)

// Reasons of the Awake condition.
const (
	ReasonAlwaysOn       = "AlwaysOn"
	ReasonWoken          = "Woken"
	ReasonSuspended      = "Suspended"
	ReasonAwakeWindow    = "AwakeWindow"
	ReasonKeepAwakeLease = "KeepAwakeLease"
	ReasonNeeded         = "Needed"
	ReasonInUse          = "InUse"
	ReasonUnused         = "Unused"
	ReasonGatewaySilent  = "GatewaySilent"
	ReasonOtherService   = "OtherService"
	ReasonUnobserved     = "Unobserved"
	ReasonNothingWakesIt = "NothingWakesIt"
	ReasonSleepUnsafe    = "SleepUnsafe"
	ReasonIdle           = "Idle"
	ReasonSleepRequested = "SleepRequested"
)

// Reasons that any kind can give for not being Ready.
const (
	ReasonNameTaken          = "NameTaken"
	ReasonChildRefused       = "ChildRefused"
	ReasonReconcileError     = "ReconcileError"
	ReasonObservationError   = "ObservationError"
	ReasonWriteConflict      = "WriteConflict"
	ReasonBypassRefused      = "BypassRefused"
	ReasonDataMissing        = "DataMissing"
	ReasonInvalidTimeZone    = "InvalidTimeZone"
	ReasonInvalidSelector    = "InvalidSelector"
	ReasonAddressPending     = "AddressPending"
	ReasonPortsExhausted     = "PortsExhausted"
	ReasonGatewayUnavailable = "GatewayUnavailable"
	ReasonImageUnavailable   = "ImageUnavailable"
	ReasonContainerConfig    = "ContainerConfigError"
	ReasonCrashLoop          = "CrashLoop"
	ReasonUnschedulable      = "Unschedulable"
	ReasonPodsRefused        = "PodsRefused"
	ReasonPortNotListening   = "PortNotListening"
	ReasonProbeFailing       = "ProbeFailing"
	ReasonOldPodsEnding      = "OldPodsEnding"
)

// Reasons of an Application's conditions.
const (
	ReasonAvailable                = "Available"
	ReasonRollingOut               = "RollingOut"
	ReasonRolloutComplete          = "RolloutComplete"
	ReasonRolloutPaused            = "RolloutPaused"
	ReasonProgressDeadlineExceeded = "ProgressDeadlineExceeded"
	ReasonScaledToZero             = "ScaledToZero"
	ReasonWorkloadNotFound         = "WorkloadNotFound"
	ReasonWorkloadTaken            = "WorkloadTaken"
	ReasonScaleConflict            = "ScaleConflict"
	ReasonUnknownPort              = "UnknownPort"
	ReasonSelectorMismatch         = "SelectorMismatch"
	ReasonInvalidSchedule          = "InvalidSchedule"
	ReasonClaimImmutable           = "ClaimImmutable"
	ReasonScheduled                = "Scheduled"
	ReasonJobRunning               = "JobRunning"
	ReasonJobComplete              = "JobComplete"
	ReasonJobFailed                = "JobFailed"
	ReasonJobRemoved               = "JobRemoved"
	ReasonJobEditIgnored           = "JobEditIgnored"
)

// ConditionCovered is true if everything that a SleepGroup selects can sleep, and each of its Services can wake it.
const ConditionCovered = "Covered"

// Reasons of a SleepGroup's conditions, besides those that it shares with an Application.
const (
	ReasonAllCovered       = "AllCovered"
	ReasonNotScalable      = "NotScalable"
	ReasonPortNotHeld      = "PortNotHeld"
	ReasonHeadlessService  = "HeadlessService"
	ReasonInvalidOrder     = "InvalidOrder"
	ReasonTooManyWorkloads = "TooManyWorkloads"
)

// Reasons of a RedroidInstance's conditions.
const (
	ReasonBooted            = "Booted"
	ReasonBooting           = "Booting"
	ReasonBinderMissing     = "BinderMissing"
	ReasonClaimNotFound     = "ClaimNotFound"
	ReasonClaimConflict     = "ClaimConflict"
	ReasonDuplicateIndex    = "DuplicateIndex"
	ReasonLayerUnsupported  = "LayerUnsupported"
	ReasonKernelUnsupported = "KernelUnsupported"
	ReasonBaseChanged       = "BaseChanged"
	ReasonLayerInUse        = "LayerInUse"
	ReasonPodFailed         = "PodFailed"
	ReasonResetting         = "Resetting"
)

// Reasons of a RedroidTask's conditions, besides those that it shares with an Application's Job.
const (
	ReasonInstanceNotFound  = "InstanceNotFound"
	ReasonTooManyInstances  = "TooManyInstances"
	ReasonConfigMapNotFound = "ConfigMapNotFound"
	ReasonInvalidVolume     = "InvalidVolume"
	ReasonJobsActive        = "JobsActive"
	ReasonNoActiveJobs      = "NoActiveJobs"
	ReasonAllJobsSucceeded  = "AllJobsSucceeded"
	ReasonNotComplete       = "NotComplete"
	ReasonJobsFailed        = "JobsFailed"
	ReasonNoFailedJobs      = "NoFailedJobs"
)

// ConditionRestartRequired is present on an Instance only while its guest's size differs from its InstanceType's.
const ConditionRestartRequired = "RestartRequired"

// Reasons of the conditions of machines, and of what they use.
const (
	ReasonRunning           = "Running"
	ReasonNotFound          = "NotFound"
	ReasonNoRoom            = "NoRoom"
	ReasonQuotaExceeded     = "QuotaExceeded"
	ReasonDiskNotReady      = "DiskNotReady"
	ReasonDiskInUse         = "DiskInUse"
	ReasonSubnetNotReady    = "SubnetNotReady"
	ReasonSubnetFull        = "SubnetFull"
	ReasonAddressTaken      = "AddressTaken"
	ReasonRangesOverlap     = "RangesOverlap"
	ReasonFleetNotReady     = "FleetNotReady"
	ReasonFleetDraining     = "FleetDraining"
	ReasonHibernationFailed = "HibernationFailed"
	ReasonMemoryNotLoadable = "MemoryNotLoadable"
	ReasonHostDiskFull      = "HostDiskFull"
	ReasonSnapshotNotReady  = "SnapshotNotReady"
	ReasonSnapshotMismatch  = "SnapshotMismatch"
	ReasonRestoreFailed     = "RestoreFailed"
	ReasonMoving            = "Moving"
	ReasonCannotMove        = "CannotMove"
	ReasonGuestSilent       = "GuestSilent"
	ReasonHostError         = "HostError"
	ReasonMemoryLost        = "MemoryLost"
	ReasonSizeChanged       = "SizeChanged"
	ReasonDeleting          = "Deleting"
	ReasonAgentReporting    = "AgentReporting"
	ReasonAgentSilent       = "AgentSilent"
)

// Reasons of a Devenv's conditions.
const (
	ReasonProviderUnavailable = "ProviderUnavailable"
	ReasonUnknownVersion      = "UnknownVersion"
	ReasonClusterError        = "ClusterError"
	ReasonNodeNotReady        = "NodeNotReady"
	ReasonNodeNotJoined       = "NodeNotJoined"
	ReasonDrainBlocked        = "DrainBlocked"
	ReasonBootstrapFailed     = "BootstrapFailed"
	ReasonTailscaleError      = "TailscaleError"
	ReasonNoComposition       = "NoComposition"
	ReasonOmniUnavailable     = "OmniUnavailable"
	ReasonOmniRefused         = "OmniRefused"
	ReasonInvalidTemplate     = "InvalidTemplate"
)

// ReasonPublished is the reason of a WakeRoute that is Ready.
const ReasonPublished = "Published"

// ConditionIntercepting is on a WakeRoute with intercepted ports while its gate is closed. It is true once their Services
// lead to the gateway.
const ConditionIntercepting = "Intercepting"
