package omni

import (
	"bytes"
	"context"
	"encoding/json"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/health"
)

const (
	// viewLife is how long one reading of Omni, or its failure, serves every Devenv.
	viewLife     = 2 * time.Second
	readPatience = 20 * time.Second
)

// resource is one of Omni's, as omnictl prints it.
type resource[Spec machineSpec | clusterStatusSpec | struct{}] struct {
	Metadata struct {
		ID          string
		Annotations map[string]string
	}
	Spec Spec
}

type machineSpec struct {
	Network   struct{ Hostname string }
	Cluster   string
	Connected bool
}

type clusterStatusSpec struct {
	Ready, KubernetesAPIReady bool
	Machines                  struct{ Healthy, Total int }
}

// view is what Omni has, by id. It is shared, and never changed.
type view struct {
	machines map[string]*resource[machineSpec]
	clusters map[string]*resource[struct{}]
	statuses map[string]*resource[clusterStatusSpec]
}

// viewer keeps the load on Omni the same for any number of Devenvs.
type viewer struct {
	// changes counts our own, each of which outdates the view.
	changes atomic.Int64

	mu      sync.Mutex
	latest  view
	failure error
	asOf    int64
	expires time.Time
}

func (v *viewer) look(ctx context.Context, login omnictl) (view, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if changes := v.changes.Load(); time.Now().After(v.expires) || changes != v.asOf && v.failure == nil {
		// Others wait for this answer too, so it has time of its own.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), readPatience)
		defer cancel()
		var next view
		var group errgroup.Group
		group.Go(func() error { return list(ctx, login, "MachineStatuses", &next.machines) })
		group.Go(func() error { return list(ctx, login, "Clusters", &next.clusters) })
		group.Go(func() error { return list(ctx, login, "ClusterStatuses", &next.statuses) })
		v.failure = group.Wait()
		v.latest, v.asOf, v.expires = next, changes, time.Now().Add(viewLife)
	}
	return v.latest, v.failure
}

// list reads all of a type. So what is absent is told from a failure without reading an error's text.
func list[Spec machineSpec | clusterStatusSpec | struct{}](ctx context.Context, login omnictl, kind string, into *map[string]*resource[Spec]) error {
	printed, err := login.run(ctx, call{doing: "reading from Omni", args: []string{"get", kind + ".omni.sidero.dev", "-o", "json"}})
	if err != nil {
		return err
	}
	*into = map[string]*resource[Spec]{}
	for objects := json.NewDecoder(bytes.NewReader(printed)); objects.More(); {
		var item resource[Spec]
		if err := objects.Decode(&item); err != nil {
			return health.Waiting(v1alpha1.ReasonOmniUnavailable, "omnictl's list of %s cannot be read: %v; an administrator should check that its version is Omni's", kind, err)
		}
		(*into)[item.Metadata.ID] = &item
	}
	return nil
}
