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
	// viewLife is how long one reading of Omni, or its failure, serves every Devenv.
	viewLife    = 2 * time.Second
	readTimeout = 20 * time.Second
	readingOmni = "reading from Omni"
)

// resource is one of Omni's, as omnictl prints it.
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
	mu     sync.Mutex
	latest *reading
}

// reading has its view or its failure once done is closed.
type reading struct {
	done    chan struct{}
	view    view
	failure error
}

// outdate is for after a change. A reading that is still under way may have missed it too.
func (v *viewer) outdate() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.latest = nil
}

func (v *viewer) look(ctx context.Context, login omnictl) (view, error) {
	v.mu.Lock()
	if v.latest == nil {
		v.latest = &reading{done: make(chan struct{})}
		// Others wait for this answer too, so it has time of its own.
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

func (v *viewer) fill(ctx context.Context, r *reading, login omnictl) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	var group errgroup.Group
	group.Go(func() error { return list(ctx, login, "MachineStatuses", &r.view.machines) })
	group.Go(func() error { return list(ctx, login, "Clusters", &r.view.clusters) })
	group.Go(func() error { return list(ctx, login, "ClusterStatuses", &r.view.statuses) })
	r.failure = group.Wait()
	close(r.done)
	time.AfterFunc(viewLife, func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		if v.latest == r {
			v.latest = nil
		}
	})
}

// list reads all of a type. So what is absent is told from a failure without reading an error's text.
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
