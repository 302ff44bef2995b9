// Package helm has what all of Dormouse's uses of Helm's library share.
package helm

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/kube"
	"helm.sh/helm/v4/pkg/release/common"
	releasev1 "helm.sh/helm/v4/pkg/release/v1"
	"helm.sh/helm/v4/pkg/storage/driver"
	"k8s.io/cli-runtime/pkg/genericclioptions"
)

// MaxHistory is how many revisions of a release are kept, as by the helm command.
const MaxHistory = 10

// Open prepares Helm for the releases of one namespace.
func Open(cluster genericclioptions.RESTClientGetter, namespace string) (*action.Configuration, error) {
	// Use Helm's own field manager, so that the helm command can later upgrade a release without field conflicts.
	kube.ManagedFieldsManager = "helm"
	config := action.NewConfiguration(action.ConfigurationSetLogger(slog.DiscardHandler))
	if err := config.Init(cluster, namespace, "secret"); err != nil {
		return nil, err
	}
	if helmClient, ok := config.KubeClient.(*kube.Client); ok {
		helmClient.Namespace = namespace
	}
	return config, nil
}

// History returns the stored revisions that have the given labels, oldest first.
func History(config *action.Configuration, labels map[string]string) (revisions []*releasev1.Release, _ error) {
	stored, err := config.Releases.Query(labels)
	if errors.Is(err, driver.ErrReleaseNotFound) {
		return nil, nil
	}
	for _, one := range stored {
		revision, ok := one.(*releasev1.Release)
		if !ok {
			return nil, fmt.Errorf("the release is a %T, which only a newer Helm reads", one)
		}
		revisions = append(revisions, revision)
	}
	slices.SortFunc(revisions, func(a, b *releasev1.Release) int { return a.Version - b.Version })
	return revisions, err
}

// Named returns the labels of one release's revisions.
func Named(name string) map[string]string { return map[string]string{"owner": "helm", "name": name} }

// MarkInterrupted records that an operation has failed without saying so. Helm refuses any other until then.
func MarkInterrupted(config *action.Configuration, revision *releasev1.Release) error {
	revision.SetStatus(common.StatusFailed, "It was interrupted")
	return config.Releases.Update(revision)
}
