//go:build linux

package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/reconcile/volumes"
)

const cloneRetry = 2 * time.Second

var errCannotClone = errors.New("its source cannot be copied")

// clone fills folder with a copy of the claim's source. A folder cannot be copied at one instant, so the source must have no
// writer, and the copy is thrown away if anything in the source has changed meanwhile.
func (p provisioner) clone(ctx context.Context, claim *corev1.PersistentVolumeClaim, folder string) error {
	if _, err := os.Stat(folder); err == nil {
		return nil
	}
	from, err := p.sourceFolder(ctx, claim)
	if err != nil {
		return err
	}
	before, err := changeTimes(from)
	if err != nil {
		return err
	}
	partial := folder + ".partial"
	if err := errors.Join(os.RemoveAll(partial), os.MkdirAll(filepath.Dir(folder), 0o755)); err != nil {
		return err
	}
	defer os.RemoveAll(partial)
	// cp keeps owners, links and holes, and shares the blocks where the file system can.
	if output, err := exec.CommandContext(ctx, "cp", "--archive", "--reflink=auto", "--", from, partial).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %w: %s", errCannotClone, err, output)
	}
	if after, err := changeTimes(from); err != nil || !maps.Equal(before, after) {
		return fmt.Errorf("%w: it changed during the copy", errCannotClone)
	}
	// The claim may have been deleted meanwhile, and nothing would then remove the folder.
	if err := p.live.Get(ctx, client.ObjectKeyFromObject(claim), &corev1.PersistentVolumeClaim{}); err != nil {
		return err
	}
	return os.Rename(partial, folder)
}

func (p provisioner) sourceFolder(ctx context.Context, claim *corev1.PersistentVolumeClaim) (string, error) {
	var source corev1.PersistentVolumeClaim
	if err := p.live.Get(ctx, client.ObjectKey{Namespace: claim.Namespace, Name: claim.Spec.DataSourceRef.Name}, &source); err != nil {
		return "", fmt.Errorf("%w: %w", errCannotClone, err)
	}
	if size := source.Status.Capacity.Storage(); size.Cmp(*claim.Spec.Resources.Requests.Storage()) > 0 {
		return "", fmt.Errorf("%w: it has %s, so ask for at least that", errCannotClone, size)
	}
	user, err := volumes.UserOf(ctx, p.live, &source)
	if err != nil {
		return "", err
	}
	if user != "" {
		return "", fmt.Errorf("%w: the pod %s is using it; stop that pod", errCannotClone, user)
	}
	for _, node := range p.nodes {
		folder := node.Path("volumes", source.Spec.VolumeName)
		if _, err := os.Stat(folder); err == nil && source.Status.Phase == corev1.ClaimBound {
			return folder, nil
		}
	}
	return "", fmt.Errorf("%w: it has no volume of the class %s", errCannotClone, storageClass)
}

// changeTimes returns when each entry below root was last changed in any way.
func changeTimes(root string) (map[string]syscall.Timespec, error) {
	times := map[string]syscall.Timespec{}
	return times, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		var info syscall.Stat_t
		err = syscall.Lstat(path, &info)
		times[path] = info.Ctim
		return err
	})
}
