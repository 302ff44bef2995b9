package control

import (
	"net/netip"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"dormouse.dev/dormouse/api/v1alpha1"
)

const (
	// DozePath is where the controller posts a Doze to a node agent, which answers with a DozeReport.
	DozePath = "/v1/doze"
	// NewsPath is where the controller waits for News. The agent answers once it has some, or after NewsWait.
	NewsPath = "/v1/news"
	// NewsWait is how long an agent keeps the controller waiting for News.
	NewsWait = 30 * time.Second
	// DozeLease is how long an agent goes on paging a pod out after the controller has last told it to.
	DozeLease = 2 * time.Minute
	// BusyMilliCPU is the use of CPU above which a pod is at work, whoever connects to it. It keeps its pages and its requests.
	BusyMilliCPU = 250
)

// Stage says what an agent is to do with a pod.
type Stage string

// The stages.
const (
	// StageDozing has the agent keep the pod's memory paged out, and report its first use.
	StageDozing Stage = "Dozing"
	// StageBorrowing is for a pod that is in use, and whose requests have yet to grow back. If the node runs short of memory,
	// the agent pages out what the pod holds beyond its request.
	StageBorrowing Stage = "Borrowing"
	// StageAwake has the agent leave the pod alone.
	StageAwake Stage = "Awake"
)

// Doze tells an agent what to do with one pod of its node.
type Doze struct {
	Stage Stage      `json:"stage"`
	Pod   WatchedPod `json:"pod"`
	// Owner is the object that the pod dozes for. The use of one pod has the agent read back the pages of all its owner's.
	Owner types.UID `json:"owner,omitempty"`
	// Inside and PassiveRequests are as in a Watch.
	Inside          []netip.Addr              `json:"inside,omitempty"`
	PassiveRequests *v1alpha1.PassiveRequests `json:"passiveRequests,omitempty"`
	// Clients lists the only addresses whose traffic can be use. If it is empty, that of any can be.
	Clients []netip.Addr `json:"clients,omitempty"`

	// PageOutLimit is how many bytes of the pod's memory may be in swap.
	PageOutLimit int64 `json:"pageOutLimit,omitempty"`
	// ProbePeriod is the time within which each of the pod's probes runs once.
	ProbePeriod time.Duration `json:"probePeriod,omitempty"`
	// AwakeMilliCPU is the pod's CPU request while it is awake.
	AwakeMilliCPU int64 `json:"awakeMilliCPU,omitempty"`
	// ShrunkBytes is the memory that the scheduler now sets aside for the pod, or zero if that is all of its request.
	ShrunkBytes int64 `json:"shrunkBytes,omitempty"`
}

// DozeReport is what an agent has measured of a pod that dozes.
type DozeReport struct {
	// Failure says why the pod cannot doze. If it is set, no other field is.
	Failure string `json:"failure,omitempty"`
	// Obstacle says why its memory is not being paged out.
	Obstacle string `json:"obstacle,omitempty"`
	// ReachedLimit is true if more would have been paged out, but for PageOutLimit.
	ReachedLimit bool `json:"reachedLimit,omitempty"`
	// Dozes is true once the agent has paged out what it can.
	Dozes bool `json:"dozes,omitempty"`
	// Settled is true if the pod's probes have run since it was last paged out, so that ResidentBytes is what it really needs.
	Settled bool `json:"settled,omitempty"`

	// AwakeBytes is the memory that the pod would hold if none were paged out, and ResidentBytes what it holds now.
	AwakeBytes    int64 `json:"awakeBytes"`
	ResidentBytes int64 `json:"residentBytes"`
	// MilliCPU is the CPU that it has used lately.
	MilliCPU int64 `json:"milliCPU"`
	// LendableBytes is the size of the node's swap. All its pods' memory requests together may shrink by no more than that.
	LendableBytes int64 `json:"lendableBytes"`
}

// News lists the dozing pods that seem to be in use, or that have outgrown their requests.
type News []types.UID
