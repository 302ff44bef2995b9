package v1alpha1

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Object is any kind that reports Ready.
//
// +kubebuilder:object:generate=false
type Object interface {
	metav1.Object
	runtime.Object
	GetCommonStatus() *CommonStatus
}

// Sleepable is any kind that can sleep and be suspended. Once it is listed in the table
// of kinds, it gets the CLI's commands, metrics and a page in the console.
//
// +kubebuilder:object:generate=false
type Sleepable interface {
	Object
	GetPowerSpec() PowerSpec
	GetPowerStatus() *PowerStatus
}

// CommonStatus is what kstatus, and so Flux and kubectl wait, read.
type CommonStatus struct {
	// observedGeneration is the generation of the spec that this status describes, or -1 until a controller has seen it.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// conditions always includes Ready. Stalled is present only while it is true.
	// +optional
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=16
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// PowerSpec says when an object runs.
type PowerSpec struct {
	// suspend stops the object. Connections do not wake it; an entry in status.woken does.
	// +optional
	Suspend bool `json:"suspend,omitempty"`

	// sleep lets the object sleep while unused, and wake on the next connection.
	// When unset it never sleeps, and its Service is an ordinary one.
	// +optional
	Sleep *SleepSpec `json:"sleep,omitempty"`
}

// withSources returns a copy of the spec with more added to sleep.allowFrom, if sleep is set.
func (p PowerSpec) withSources(more []Source) PowerSpec {
	if p.Sleep != nil {
		p.Sleep = new(*p.Sleep)
		p.Sleep.AllowFrom = slices.Concat(more, p.Sleep.AllowFrom)
	}
	return p
}

// SleepSpec says when an object sleeps, and who may wake it.
type SleepSpec struct {
	// after is how long the object may go unused before it sleeps. With never, it only dozes, or sleeps when it is asked to.
	// Defaults to 15m.
	// +optional
	// +kubebuilder:default="15m"
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self == 'never' || self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('1s')",message="must be a duration of at least 1s in the units s, m and h, such as 90s, 15m or 48h, or never"
	After Duration `json:"after,omitempty"`

	// dozeAfter is how long the object may go unused before it dozes, or never. Its pods then go on running, with their memory
	// paged out and their requests shrunk. It has an effect only where the administrator has switched dozing on, and defaults
	// to the time set there. An Instance does not doze.
	// +optional
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self == 'never' || self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('1s')",message="must be a duration of at least 1s in the units s, m and h, such as 90s, 15m or 48h, or never"
	DozeAfter Duration `json:"dozeAfter,omitempty"`

	// silenceLimit is how long an open connection that carries no bytes keeps the
	// object awake. It is then closed. Defaults to 1h.
	// +optional
	SilenceLimit Duration `json:"silenceLimit,omitempty"`

	// holdTimeout is how long a connection waits for a wake before it is reset.
	// Defaults to 2m for an Application, and 5m for a SleepGroup, a device or an Instance.
	// +optional
	// +kubebuilder:validation:XValidation:rule="duration(self) <= duration('1h')",message="must be at most 1h"
	HoldTimeout Duration `json:"holdTimeout,omitempty"`

	// awakeDuring lists weekly windows in which the object is awake, used or not.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	AwakeDuring []Window `json:"awakeDuring,omitempty"`

	// allowFrom lists who may connect, besides the pods of the object's own namespace.
	// Everyone else reaches nothing and wakes nothing.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	AllowFrom []Source `json:"allowFrom,omitempty"`

	// ports changes how the gateway treats individual ports of the Service.
	// +optional
	// +listType=map
	// +listMapKey=port
	// +kubebuilder:validation:MaxItems=64
	Ports []PortPolicy `json:"ports,omitempty"`

	// passiveRequests says which requests to an HTTP port are not use. By default those are the requests of common
	// probes, scrapers, load balancers and uptime monitors.
	// +optional
	PassiveRequests *PassiveRequests `json:"passiveRequests,omitempty"`

	// unusedServices names other Services that select the object's pods, and whose clients may be cut off. They do not
	// wake it. An object that cannot see the use of such a Service, or be woken by it, sleeps only if it is listed here.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=63
	UnusedServices []string `json:"unusedServices,omitempty"`

	// withEnvironment lets an Application sleep although it has no port. Its Environment sets this, and wakes it.
	// +optional
	WithEnvironment bool `json:"withEnvironment,omitempty"`
}

// PassiveRequests matches HTTP requests that neither wake an object nor keep it awake. While it sleeps, the gateway
// answers them with 200. Only a GET, HEAD or OPTIONS request with no body can match.
type PassiveRequests struct {
	// paths match a request's whole path, such as /status. A final * stands for anything. They do not apply to browsers.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=256
	// +kubebuilder:validation:items:XValidation:rule="self.matches('^/[^*? ]*[*]?$')",message="must be a path such as /status or /health/*, with no query"
	Paths []string `json:"paths,omitempty"`

	// userAgents match any part of the User-Agent header, in any case.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=128
	UserAgents []string `json:"userAgents,omitempty"`

	// defaults says whether the built-in paths and user agents apply too. Defaults to true.
	// +optional
	Defaults *bool `json:"defaults,omitempty"`
}

// Duration is a length of time such as 90s, 15m or 1h30m. It is kept as the
// user wrote it, so that no client's round trip shows up as a change.
//
// +kubebuilder:validation:MaxLength=32
// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('1s')",message="must be a duration of at least 1s in the units s, m and h, such as 90s, 15m or 48h"
type Duration string

// Never is the value of sleep.after or sleep.dozeAfter that turns it off.
const Never Duration = "never"

// Or returns the duration, or fallback when it is unset or Never.
func (d Duration) Or(fallback time.Duration) time.Duration {
	parsed, err := time.ParseDuration(string(d))
	if err != nil {
		return fallback
	}
	return parsed
}

// Window is a stretch of time that repeats every week.
type Window struct {
	// days are the days on which the window opens. Defaults to every day.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=7
	Days []Weekday `json:"days,omitempty"`

	// start is the time of day at which the window opens, such as "08:00".
	Start TimeOfDay `json:"start"`

	// end is the time of day at which it closes. If it is not later than start, it is on the next day.
	End TimeOfDay `json:"end"`

	// timeZone is an IANA name such as Europe/Berlin. Defaults to UTC.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	TimeZone string `json:"timeZone,omitempty"`
}

// Weekday is a day's English abbreviation.
//
// +kubebuilder:validation:Enum=Mon;Tue;Wed;Thu;Fri;Sat;Sun
type Weekday string

// TimeOfDay is a wall-clock time, as HH:MM.
//
// +kubebuilder:validation:MaxLength=5
// +kubebuilder:validation:XValidation:rule="self.matches('^([01][0-9]|2[0-3]):[0-5][0-9]$')",message="must be a time from 00:00 to 23:59"
type TimeOfDay string

// Source is a set of clients: either pods, or an address range.
//
// +kubebuilder:validation:XValidation:rule="has(self.cidr) != (has(self.__namespace__) || has(self.namespaceSelector) || has(self.podSelector))",message="set either cidr, or any of namespace, namespaceSelector and podSelector"
// +kubebuilder:validation:XValidation:rule="!(has(self.__namespace__) && has(self.namespaceSelector))",message="set namespace or namespaceSelector, not both"
type Source struct {
	// namespace matches the pods of one namespace.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Namespace string `json:"namespace,omitempty"`

	// namespaceSelector matches the pods of namespaces with these labels. An empty one matches all.
	// +optional
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`

	// podSelector narrows the match to pods with these labels. On its own it applies to the object's namespace.
	// +optional
	PodSelector *metav1.LabelSelector `json:"podSelector,omitempty"`

	// cidr matches an address range. Nodes, load balancers and host-network pods need one.
	// +optional
	// +kubebuilder:validation:MaxLength=49
	// +kubebuilder:validation:XValidation:rule="isCIDR(self)",message="must be an address range such as 10.0.0.0/8"
	CIDR string `json:"cidr,omitempty"`

	// passive serves these clients while the object is awake, but they neither
	// wake it nor keep it awake. Use it for monitors. It wins over other entries.
	// +optional
	Passive bool `json:"passive,omitempty"`
}

// PortPolicy changes how the gateway treats one port.
type PortPolicy struct {
	// port is the number of a port of the Service.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port"`

	// passive serves the port while the object is awake, but its traffic neither
	// wakes it nor keeps it awake. Use it for metrics.
	// +optional
	Passive bool `json:"passive,omitempty"`

	// http says that the port speaks plain HTTP. Then passiveRequests apply, an idle keep-alive connection is not use,
	// and a wake that fails is answered with 503 instead of a reset.
	// It is implied by the appProtocol http, and by the name http or http-*.
	// +optional
	HTTP bool `json:"http,omitempty"`

	// waitingPage shows a browser a page that reloads itself, once it has waited two seconds for a wake.
	// Other clients are held as usual. It implies http.
	// +optional
	WaitingPage bool `json:"waitingPage,omitempty"`

	// proxyProtocol starts each connection to the backend with a PROXY protocol
	// version 2 header that carries the client's address.
	// +optional
	ProxyProtocol bool `json:"proxyProtocol,omitempty"`
}

// State is what an object is doing now.
type State string

const (
	// StateStarting is a first start, or a rollout with nothing serving yet.
	StateStarting State = "Starting"
	// StateRunning is awake and serving.
	StateRunning State = "Running"
	// StateDozing still runs and serves, with its memory paged out and its requests shrunk.
	StateDozing State = "Dozing"
	// StateFallingAsleep is going to sleep, with something still shutting down.
	StateFallingAsleep State = "FallingAsleep"
	// StateAsleep runs nothing. A connection wakes it.
	StateAsleep State = "Asleep"
	// StateWaking is on its way back from Asleep or Stopped.
	StateWaking State = "Waking"
	// StateStopping is stopped, with something still shutting down.
	StateStopping State = "Stopping"
	// StateStopped runs nothing. A connection does not wake it.
	StateStopped State = "Stopped"
	// StateFailed should run and cannot.
	StateFailed State = "Failed"
	// StateScheduled waits for its next run.
	StateScheduled State = "Scheduled"
	// StateCompleted has done its one run.
	StateCompleted State = "Completed"
)

// Serves reports whether an object in this state answers a client at once.
func (s State) Serves() bool { return s == StateRunning || s == StateDozing }

// PowerStatus says whether an object runs and why. People and tools may write
// woken, suspended and sleepRequest; the rest is the controller's.
type PowerStatus struct {
	// woken lists the overrides that keep the object awake. They win over everything else.
	// +optional
	// +listType=map
	// +listMapKey=actor
	// +kubebuilder:validation:MaxItems=64
	Woken []Override `json:"woken,omitempty"`

	// suspended lists the overrides that keep the object stopped.
	// +optional
	// +listType=map
	// +listMapKey=actor
	// +kubebuilder:validation:MaxItems=64
	Suspended []Override `json:"suspended,omitempty"`

	// sleepRequest asks for a sleep now, closing open connections. The controller removes it once handled.
	// +optional
	SleepRequest *SleepRequest `json:"sleepRequest,omitempty"`

	// keepAwake lists the leases that the object's own pods have taken at the gateway.
	// +optional
	// +listType=map
	// +listMapKey=actor
	// +kubebuilder:validation:MaxItems=64
	KeepAwake []Override `json:"keepAwake,omitempty"`

	// state is what the object is doing now, in one word.
	// +optional
	State State `json:"state,omitempty"`

	// why explains the state in one line.
	// +optional
	Why string `json:"why,omitempty"`

	// since is when the state was entered.
	// +optional
	Since *metav1.Time `json:"since,omitempty"`

	// address is the host and first port at which pods of the cluster reach the object.
	// +optional
	Address string `json:"address,omitempty"`

	// lastWake says who or what ended the latest sleep or stop.
	// +optional
	LastWake *Wake `json:"lastWake,omitempty"`

	// wakeSeconds is how long the latest wake took, if it is a SleepGroup or an Environment.
	// +optional
	WakeSeconds int32 `json:"wakeSeconds,omitempty"`

	// refusals are the latest clients of the past hour that allowFrom or a NetworkPolicy refused, newest first.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=5
	Refusals []Refusal `json:"refusals,omitempty"`

	// doze is present while pods of the object doze, or should and cannot.
	// +optional
	Doze *DozeStatus `json:"doze,omitempty"`

	// freed is the CPU and memory that the object would request besides, if it were neither asleep nor dozing.
	// +optional
	Freed corev1.ResourceList `json:"freed,omitempty"`

	// freedSince is when freed last changed, if that is later than since.
	// +optional
	FreedSince *metav1.Time `json:"freedSince,omitempty"`

	// saved totals what was saved until the state or freed last changed.
	// +optional
	Saved *Savings `json:"saved,omitempty"`
}

// DozeStatus says how far an object's pods have got with dozing.
type DozeStatus struct {
	// pods is how many of them doze.
	Pods int32 `json:"pods"`

	// awakeMemoryMiB is the memory that those would hold if none were paged out.
	AwakeMemoryMiB int64 `json:"awakeMemoryMiB"`

	// residentMemoryMiB is about what they hold now.
	ResidentMemoryMiB int64 `json:"residentMemoryMiB"`

	// notes say what could not be freed, and why.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=8
	Notes []string `json:"notes,omitempty"`
}

// MaxDozeNotes is how many notes a DozeStatus keeps.
const MaxDozeNotes = 8

// Override is one actor's request to keep an object awake or stopped.
type Override struct {
	// actor names who made the request. Each actor has its own entry, so none cancels another's.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=317
	Actor string `json:"actor"`

	// reason tells other people why the entry is there.
	// +optional
	// +kubebuilder:validation:MaxLength=256
	Reason string `json:"reason,omitempty"`

	// until is when the entry expires. When unset it stays until it is removed.
	// +optional
	Until *metav1.Time `json:"until,omitempty"`
}

// SleepRequest asks for a sleep without waiting for the object to become idle.
type SleepRequest struct {
	// actor names who asked.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=317
	Actor string `json:"actor"`
}

// WakeCause says what caused a wake.
type WakeCause string

// The causes of a wake.
const (
	WakeByConnection WakeCause = "Connection"
	WakeByOverride   WakeCause = "Override"
	WakeByResume     WakeCause = "Resume"
	WakeByWindow     WakeCause = "Window"
	WakeByLease      WakeCause = "Lease"
	WakeByNeed       WakeCause = "Need"
	WakeByScale      WakeCause = "Scale"
	WakeBySleepOff   WakeCause = "SleepOff"
)

// Wake records one wake.
type Wake struct {
	// time is when the wake began.
	Time metav1.Time `json:"time"`

	// cause is Connection, Override, Resume, Window, Lease, Need, Scale or SleepOff.
	Cause WakeCause `json:"cause"`

	// by names the pod, address, user or actor behind the cause, where there is one.
	// +optional
	By string `json:"by,omitempty"`
}

// MaxRefusals is how many refusals a status keeps.
const MaxRefusals = 5

// Refusal records that the gateway refused a client.
type Refusal struct {
	// client is a pod, as namespace/name, or else an address.
	// +kubebuilder:validation:MaxLength=317
	Client string `json:"client"`

	// time is when it was refused. Further refusals of the same client are recorded only every few minutes.
	Time metav1.Time `json:"time"`

	// remedy says what refused it, and how to let it in.
	// +kubebuilder:validation:MaxLength=1024
	Remedy string `json:"remedy"`
}

// Savings is what sleeping and dozing have saved.
type Savings struct {
	// seconds is the time spent asleep.
	Seconds int64 `json:"seconds"`

	// dozingSeconds is the time spent dozing.
	// +optional
	DozingSeconds int64 `json:"dozingSeconds,omitempty"`

	// cpuMilliSeconds is the millicores that were freed, times seconds.
	CPUMilliSeconds int64 `json:"cpuMilliSeconds"`

	// memoryMiBSeconds is the MiB that were freed, times seconds.
	MemoryMiBSeconds int64 `json:"memoryMiBSeconds"`
}
