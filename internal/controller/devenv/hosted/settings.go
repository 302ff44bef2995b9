package hosted

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/version"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

var versionPattern = regexp.MustCompile(`^v1\.\d{1,3}\.\d{1,3}$`)

// Settings are the chart's values under devenvs.hosted.
type Settings struct {
	// Versions lists the releases that users can choose. The first is the default.
	Versions []Version `json:"versions"`
	// Repository is the image repository of the official Kubernetes images.
	Repository        string            `json:"repository"`
	WorkerMachineType v1alpha1.Word     `json:"workerMachineType"`
	GPUMachineType    v1alpha1.Word     `json:"gpuMachineType"`
	WorkerDiskSize    resource.Quantity `json:"workerDiskSize"`
	// Network is the spec of the Network that each cluster gets for its workers.
	Network v1alpha1.NetworkSpec `json:"network"`
}

// Version is one release of Kubernetes.
type Version struct {
	Version string `json:"version"`
	// Etcd is the tag of etcd's image.
	Etcd string `json:"etcd,omitempty"`
	// Image, when set, contains etcd, the API server, the controller manager and the scheduler, and replaces the
	// official images.
	Image       string `json:"image,omitempty"`
	WorkerImage string `json:"workerImage,omitempty"`
}

func (s *Settings) imageOf(release Version, program string) string {
	if program == "etcd" {
		return cmp.Or(release.Image, s.Repository+"/etcd:"+release.Etcd)
	}
	return cmp.Or(release.Image, s.Repository+"/"+program+":"+release.Version)
}

func minorOf(text string) string {
	parts := strings.Split(text, ".")
	return strings.Join(parts[:min(len(parts), 2)], ".")
}

// find resolves asked, which is a minor or a full version, to a release. It prefers current if that matches, and
// otherwise returns the newest match.
func (s *Settings) find(asked, current string) (Version, *health.Problem) {
	var offered []string
	var fitting []Version
	for _, release := range s.Versions {
		offered = append(offered, release.Version)
		if release.Version == asked || minorOf(release.Version) == asked {
			fitting = append(fitting, release)
		}
	}
	if at := slices.IndexFunc(fitting, func(release Version) bool { return release.Version == current }); at >= 0 {
		return fitting[at], nil
	}
	if len(fitting) == 0 {
		return Version{}, health.Stalled(v1alpha1.ReasonUnknownVersion,
			"Kubernetes %s is not on offer; set k8sVersion to one of %s, "+
				"or ask an administrator to add it to the chart's devenvs.hosted.versions",
			asked, strings.Join(offered, ", "))
	}
	return slices.MaxFunc(fitting, func(a, b Version) int {
		order, _ := version.MustParse(a.Version).Compare(b.Version)
		return order
	}), nil
}

// choose returns the release to run, which is empty if there is none. If that is not the release that the spec asks
// for, the problem says why.
func (s *Settings) choose(spec *v1alpha1.DevenvSpec, status *v1alpha1.DevenvStatus) (Version, *health.Problem) {
	wanted, problem := s.find(cmp.Or(spec.K8sVersion, minorOf(status.K8sVersion), s.Versions[0].Version), status.K8sVersion)
	if status.K8sVersion == "" {
		return wanted, problem
	}
	// The CRD's validation also rejects skipping a minor version, but it cannot for a Devenv that was restored without
	// its status.
	if problem == nil && version.MustParse(wanted.Version).Minor()-version.MustParse(status.K8sVersion).Minor() > 1 {
		problem = health.Stalled(v1alpha1.ReasonUnknownVersion,
			"its data is of %s, from which %s is no upgrade by one minor version; correct k8sVersion",
			status.K8sVersion, wanted.Version)
	}
	// Finish one minor upgrade before starting the next.
	if problem == nil &&
		minorOf(wanted.Version) != minorOf(status.K8sVersion) &&
		status.ServedVersion != "" &&
		minorOf(status.ServedVersion) != minorOf(status.K8sVersion) {
		problem = health.Waiting(v1alpha1.ReasonRollingOut, "it moves on to %s once it has run %s", wanted.Version, status.K8sVersion)
	}
	if problem != nil {
		wanted, _ = s.find(minorOf(status.K8sVersion), status.K8sVersion)
	}
	return wanted, problem
}
