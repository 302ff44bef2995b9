// Package deploy installs or upgrades a preview's Helm release, proves that it has started, and goes back if it has not.
package deploy

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/kube"
	"helm.sh/helm/v4/pkg/release/common"
	releasev1 "helm.sh/helm/v4/pkg/release/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/previews/render"
	"dormouse.dev/dormouse/internal/client/helm"
	"dormouse.dev/dormouse/internal/client/remote"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// rollbackTime is how long the earlier version has to start again, whatever is left of the run's own time.
const rollbackTime = 5 * time.Minute

// releaseLabels mark the release that is the preview's own, among any that its owner may have installed beside it.
var releaseLabels = map[string]string{v1alpha1.LabelPreview: "true"}

// Run is one attempt to bring a preview's namespace to a new version. Its caller must hold the preview's lock.
type Run struct {
	Cluster   *remote.Cluster
	Flags     genericclioptions.RESTClientGetter
	Namespace string
	// Release is the name that the user has asked for, if any.
	Release string
	Content *render.Content
	Adapter *render.Adapter
	Timeout time.Duration

	// Untouched is true if the namespace has never had a revision, not even a failed one.
	Untouched bool

	config *action.Configuration
	// kube is Helm's own client, which config has only as part of a step.
	kube kube.Interface
	// adaptError is kept because Helm wraps it in words that would mean nothing to the user.
	adaptError error
}

// Apply returns once the new version has started. If it fails, or if ctx ends, it goes back to the last version that worked, for
// as long as held lasts.
func (r *Run) Apply(ctx, held context.Context) (err error) {
	r.config, err = helm.Open(r.Flags, r.Namespace)
	if err != nil {
		return err
	}
	r.kube = r.config.KubeClient
	history, err := r.takeOver()
	if err != nil {
		return err
	}
	step, err := r.begin(ctx, r.Timeout)
	if err != nil {
		return err
	}
	defer step.end()

	working := lastWorking(history)
	if working == nil {
		err = r.install(step)
	} else {
		err = r.upgrade(step)
	}
	if err == nil {
		return r.prune(held)
	}
	return r.recoverFrom(held, cmp.Or(r.adaptError, step.failure, err), working)
}

// takeOver settles the release's name, and returns its history. It clears up after a run that was killed.
func (r *Run) takeOver() ([]*releasev1.Release, error) {
	history, err := helm.History(r.config, releaseLabels)
	if err != nil {
		return nil, err
	}
	if len(history) == 0 {
		r.Release = cmp.Or(r.Release, r.Content.Chart.Name())
		r.Untouched = true
		return nil, nil
	}
	last := history[len(history)-1]
	if r.Release != "" && r.Release != last.Name {
		return nil, fmt.Errorf("its release is called %s; leave out --release, or first run dormouse preview down", last.Name)
	}
	r.Release = last.Name
	if last.Info.Status.IsPending() || last.Info.Status == common.StatusUninstalling {
		return history, helm.MarkInterrupted(r.config, last)
	}
	return history, nil
}

func lastWorking(history []*releasev1.Release) *releasev1.Release {
	for _, revision := range slices.Backward(history) {
		if revision.Info.Status == common.StatusDeployed {
			return revision
		}
	}
	return nil
}

// postRenderer implements Helm's interface of that name.
type postRenderer func(*bytes.Buffer) (*bytes.Buffer, error)

func (p postRenderer) Run(rendered *bytes.Buffer) (*bytes.Buffer, error) { return p(rendered) }

func (r *Run) postRenderer(ctx context.Context) postRenderer {
	return func(rendered *bytes.Buffer) (adapted *bytes.Buffer, _ error) {
		adapted, r.adaptError = r.Adapter.Adapt(ctx, r.Content, rendered)
		return adapted, r.adaptError
	}
}

// install is also for a release that has only ever failed. An upgrade of that would never run the chart's install hooks.
//
// Helm gets no context here or below. When one ends, it returns but goes on working. The step stops it instead.
func (r *Run) install(step *step) error {
	install := action.NewInstall(r.config)
	install.ReleaseName = r.Release
	install.Namespace = r.Namespace
	install.Labels = releaseLabels
	install.PostRenderer = r.postRenderer(step.ctx)
	install.Replace = true
	install.SkipCRDs = true
	install.ForceConflicts = true
	_, err := install.Run(r.Content.Chart, r.Content.Values)
	return err
}

func (r *Run) upgrade(step *step) error {
	upgrade := action.NewUpgrade(r.config)
	upgrade.Namespace = r.Namespace
	upgrade.Labels = releaseLabels
	upgrade.PostRenderer = r.postRenderer(step.ctx)
	// Helm would otherwise keep the last run's values if this one gives none.
	upgrade.ResetValues = true
	upgrade.ForceConflicts = true
	upgrade.MaxHistory = helm.MaxHistory
	_, err := upgrade.Run(r.Release, r.Content.Chart, r.Content.Values)
	return err
}

// recoverFrom rolls back to working, if there is such a revision and anything has been changed since. It adds to failure what
// has become of the preview.
func (r *Run) recoverFrom(held context.Context, failure error, working *releasev1.Release) error {
	if held.Err() != nil {
		return context.Cause(held)
	}
	history, err := helm.History(r.config, helm.Named(r.Release))
	r.Untouched = r.Untouched && err == nil && len(history) == 0
	switch {
	case err != nil:
		return errors.Join(failure, err)
	case len(history) == 0:
		return failure
	case working == nil:
		return fmt.Errorf("%w\nit stays as it is in namespace %s; run the command again once that is mended", failure, r.Namespace)
	case history[len(history)-1].Version == working.Version:
		return fmt.Errorf("%w\nnothing was changed, and the earlier version stays", failure)
	}

	summary, _, _ := strings.Cut(failure.Error(), "\n")
	fmt.Fprintf(r.Cluster.Progress, "going back to the earlier version: %s\n", health.Plain(summary))
	if err := r.rollBack(held, working); err != nil {
		return fmt.Errorf("%w\ngoing back to the earlier version failed too: %w", failure, err)
	}
	return fmt.Errorf("%w\nthe earlier version is running; run the command again once that is mended", failure)
}

func (r *Run) rollBack(held context.Context, working *releasev1.Release) error {
	step, err := r.begin(held, rollbackTime)
	if err != nil {
		return err
	}
	defer step.end()
	step.isRollback = true
	rollback := action.NewRollback(r.config)
	rollback.Version = working.Version
	rollback.ForceConflicts = true
	rollback.MaxHistory = helm.MaxHistory
	if err := rollback.Run(r.Release); err != nil {
		return cmp.Or(step.failure, err)
	}
	return r.prune(held)
}
