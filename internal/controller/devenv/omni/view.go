package omni

import (
	"bytes"
	"context"
	"encoding/json"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

const (
	// viewTTL is how long the result of reading Omni, even a failure, is cached for all Devenvs.
	viewTTL     = 2 * time.Second
	readTimeout = 20 * time.Second
	readingOmni = "reading from Omni"
)

// resource is an Omni resource, as omnictl prints it.
type resource[Spec machineSpec | clusterStatusSpec | struct{}] struct {
	Metadata struct {
		ID          string
		Labels      map[string]string
		Annotations map[string]string
	}
	Spec Spec
}

type machineSpec struct {
	Network   struct{ Hostname string }
	Cluster   string
	Connected bool
	// In agent mode, a machine has no Talos of its own yet, and gets whichever version its cluster has.
	Schematic struct{ InAgentMode bool }
}

type clusterStatusSpec struct {
	Ready, KubernetesAPIReady bool
	Machines                  struct{ Healthy, Total int }
}

// view is a snapshot of Omni's resources, keyed by ID. It is shared between reconciles, and must not be modified.
type view struct {
	machines map[string]*resource[machineSpec]
	clusters map[string]*resource[struct{}]
	statuses map[string]*resource[clusterStatusSpec]
}

// viewCache shares one view among all Devenvs, so that the load on Omni does not grow with their number.
type viewCache struct {
	mu     sync.Mutex
	latest *reading
}

// reading is one attempt to read a view. Its view or failure is set once done is closed.
type reading struct {
	done    chan struct{}
	view    view
	failure error
}

// invalidate drops the cached view after a change in Omni. It also drops a reading in progress, which may have missed
// the change.
func (v *viewCache) invalidate() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.latest = nil
}

func (v *viewCache) get(ctx context.Context, login omnictl) (view, error) {
	v.mu.Lock()
	if v.latest == nil {
		v.latest = &reading{done: make(chan struct{})}
		// Other reconciles wait for this reading too, so it must not be canceled with this one's context.
		go v.fill(context.WithoutCancel(ctx), v.latest, login)
	}
	latest := v.latest
	v.mu.Unlock()
	select {
	case <-latest.done:
		return latest.view, latest.failure
	case <-ctx.Done():
		return view{}, tooSlow(readingOmni)
	}
}

func (v *viewCache) fill(ctx context.Context, r *reading, login omnictl) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	var group errgroup.Group
	group.Go(func() error { return list(ctx, login, "MachineStatuses", &r.view.machines) })
	group.Go(func() error { return list(ctx, login, "Clusters", &r.view.clusters) })
	group.Go(func() error { return list(ctx, login, "ClusterStatuses", &r.view.statuses) })
	r.failure = group.Wait()
	close(r.done)
	time.AfterFunc(viewTTL, func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		if v.latest == r {
			v.latest = nil
		}
	})
}

// list reads all resources of a kind. Listing, unlike getting one, tells a missing resource from a failure without
// parsing an error message.
func list[Spec machineSpec | clusterStatusSpec | struct{}](
	ctx context.Context,
	login omnictl,
	kind string,
	into *map[string]*resource[Spec],
) error {
	printed, err := login.run(ctx, call{doing: readingOmni, args: []string{"get", kind + ".omni.sidero.dev", "-o", "json"}})
	if err != nil {
		return err
	}
	*into = map[string]*resource[Spec]{}
	for objects := json.NewDecoder(bytes.NewReader(printed)); objects.More(); {
		var item resource[Spec]
		if err := objects.Decode(&item); err != nil {
			return health.Waiting(v1alpha1.ReasonOmniUnavailable,
				"omnictl's list of %s cannot be read: %v; an administrator should check that its version is Omni's",
				kind, err)
		}
		(*into)[item.Metadata.ID] = &item
	}
	return nil
}
