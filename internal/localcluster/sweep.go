//go:build linux

package localcluster

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"k8s.io/apimachinery/pkg/util/wait"

	"dormouse.dev/dormouse/internal/localcluster/node"
	"dormouse.dev/dormouse/internal/localcluster/state"
)

// cgroupsPath returns the path of the file that records the cluster's cgroups. They outlive the nodes' namespaces.
func cgroupsPath(dir state.Dir) string { return dir.Path("cgroups.json") }

// createCgroups creates the cluster's cgroups. It records them first, so that sweep finds them even if this is
// interrupted.
func createCgroups(dir state.Dir) error {
	id := sha256.Sum256([]byte(dir))
	cgroups, err := node.PlanCgroups(fmt.Sprintf("dormouse-%x", id[:4]))
	if err != nil {
		return err
	}
	record, err := json.Marshal(cgroups)
	if err != nil {
		return err
	}
	if err := state.WriteForUser(cgroupsPath(dir), record, 0o644); err != nil {
		return err
	}
	return cgroups.Create()
}

func readCgroups(dir state.Dir) (cgroups node.Cgroups, err error) {
	record, err := os.ReadFile(cgroupsPath(dir))
	if err != nil {
		return cgroups, err
	}
	err = json.Unmarshal(record, &cgroups)
	return cgroups, err
}

// sweep removes what outlives the cluster's processes. The swap comes last, since it has nothing to read back by then.
func sweep(ctx context.Context, dir state.Dir) error {
	if err := removeCgroups(ctx, dir); err != nil {
		return err
	}
	return removeSwap(dir)
}

// removeCgroups removes the recorded cgroups, once their last process has gone.
func removeCgroups(ctx context.Context, dir state.Dir) error {
	cgroups, err := readCgroups(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if err := retry(ctx, cgroups.Remove); err != nil {
		return err
	}
	return os.Remove(cgroupsPath(dir))
}

// retry calls remove until it succeeds, and returns its last error if it does not within stopTimeout.
func retry(ctx context.Context, remove func() error) error {
	var removeErr error
	removed := func(context.Context) (bool, error) {
		removeErr = remove()
		return removeErr == nil, nil
	}
	if wait.PollUntilContextTimeout(ctx, pollInterval, stopTimeout, true, removed) != nil {
		return removeErr
	}
	return nil
}

// NeedsRootToStop reports whether Down has to stop a node or remove its cgroups or its swap, all of which need root.
func NeedsRootToStop(dir state.Dir) bool { return exists(cgroupsPath(dir)) || HasSwap(dir) }
