package v1alpha1

// Condition types, shared by every kind.
const (
	// ConditionReady is true when the object is as its spec asks. Asleep is healthy.
	ConditionReady = "Ready"
	// ConditionProgressing is true only while a rollout or a run is under way.
	ConditionProgressing = "Progressing"
	// ConditionStalled is present only while the object waits for a person to mend something.
	ConditionStalled = "Stalled"
	// ConditionAwake is false while the object is asleep or stopped. Its reason says why.
	ConditionAwake = "Awake"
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
	ReasonIdle           = "Idle"
	ReasonSleepRequested = "SleepRequested"
)

// Reasons that any kind can give for not being Ready.
const (
	ReasonNameTaken          = "NameTaken"
	ReasonChildRefused       = "ChildRefused"
	ReasonReconcileError     = "ReconcileError"
	ReasonObservationError   = "ObservationError"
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

// ReasonPublished is the reason of a WakeRoute that is Ready.
const ReasonPublished = "Published"
