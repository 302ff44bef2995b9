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

// Settings are the chart's devenvs.hosted.
type Settings struct {
	// Versions are those on offer. The first is the default.
	Versions []Version `json:"versions"`
	// Repository has Kubernetes' own images.
	Repository        string            `json:"repository"`
	WorkerMachineType v1alpha1.Word     `json:"workerMachineType"`
	GPUMachineType    v1alpha1.Word     `json:"gpuMachineType"`
	WorkerDiskSize    resource.Quantity `json:"workerDiskSize"`
	// Network is that of each cluster's workers.
	Network v1alpha1.NetworkSpec `json:"network"`
}

// Version is one release of Kubernetes.
type Version struct {
	Version string `json:"version"`
	// Etcd is the tag of etcd's image.
	Etcd string `json:"etcd,omitempty"`
	// Image, when set, has all four programs, and takes the place of Kubernetes' own images.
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

// find returns the release that asked means: current if that fits, and otherwise the newest that does.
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

// choose returns the release to run, which is empty if there is none, and why that is not the one asked for.
func (s *Settings) choose(spec *v1alpha1.DevenvSpec, status *v1alpha1.DevenvStatus) (Version, *health.Problem) {
	wanted, problem := s.find(cmp.Or(spec.K8sVersion, minorOf(status.K8sVersion), s.Versions[0].Version), status.K8sVersion)
	if status.K8sVersion == "" {
		return wanted, problem
	}
	// The API refuses this too, but cannot for a Devenv that is restored without its status.
	if problem == nil && version.MustParse(wanted.Version).Minor()-version.MustParse(status.K8sVersion).Minor() > 1 {
		problem = health.Stalled(v1alpha1.ReasonUnknownVersion,
			"its data is of %s, from which %s is no upgrade by one minor version; correct k8sVersion",
			status.K8sVersion, wanted.Version)
	}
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
