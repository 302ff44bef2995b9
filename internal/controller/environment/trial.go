package environment

import (
	"maps"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
)

// followTrial keeps a member that sleeps awake, and not ready, until a change to its spec has been seen to start or to fail.
// A sleeper counts as ready, so a broken image would otherwise go unnoticed until the next visitor. m must be current.
func (m *member) followTrial(planned *unstructured.Unstructured) error {
	m.OnTrial = false
	if !m.sleeps() {
		m.Tried = ""
		return nil
	}
	spec := maps.Clone(get[fields](planned.Object, "spec"))
	// These two change nothing that runs.
	delete(spec, "sleep")
	delete(spec, "suspend")
	digest, err := children.Digest(&struct{ Spec fields }{spec})
	switch {
	case err != nil:
		return err
	// A new member starts anyway.
	case m.Tried == "", m.Ready && m.State.Serves():
		m.Tried = digest
	// It may sleep again, since it goes on saying that it has failed.
	case m.failed:
	case m.Tried != digest && m.State != v1alpha1.StateStopped:
		m.OnTrial = true
		if m.Ready {
			m.Ready = false
			m.Why = "it is being started, to find out whether its change works"
		}
	}
	return nil
}
