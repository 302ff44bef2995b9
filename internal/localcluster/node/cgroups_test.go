//go:build linux

package node

import (
	"os"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
)

func TestOwnCgroups(t *testing.T) {
	got := ownCgroups("3:cpu,cpuacct:/box/job\n2:rdma:/\n1:name=systemd:/user\n0::/user\n", `
30 25 0:26 / /sys/fs/cgroup/unified rw shared:5 - cgroup2 cgroup2 rw
31 25 0:27 / /sys/fs/cgroup/systemd rw - cgroup cgroup rw,xattr,name=systemd
32 25 0:28 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset
33 25 0:29 /box /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
`)
	diff := cmp.Diff([]Hierarchy{
		{"/sys/fs/cgroup/cpu,cpuacct", "cpu,cpuacct", "/sys/fs/cgroup/cpu,cpuacct/job"},
		{"/sys/fs/cgroup/systemd", "name=systemd", "/sys/fs/cgroup/systemd/user"},
		{"/sys/fs/cgroup/unified", "", "/sys/fs/cgroup/unified/user"},
	}, got)
	if diff != "" {
		t.Error(diff)
	}
}

func TestUnifiedPlanDelegatesOnlyWhatIsMissing(t *testing.T) {
	root := t.TempDir()
	if err := os.CopyFS(root, fstest.MapFS{
		"cgroup.subtree_control": {Data: []byte("cpu io memory pids\n")}, "user/cgroup.subtree_control": {Data: []byte("memory pids\n")},
	}); err != nil {
		t.Fatal(err)
	}
	parent, delegations, err := planUnified(root, root+"/user/session")
	diff := cmp.Diff([]Delegation{{root, "cpuset"}, {root + "/user", "cpuset"}, {root + "/user", "cpu"}}, delegations)
	if diff != "" || parent != root+"/user" || err != nil {
		t.Errorf("parent %s, error %v, and:\n%s", parent, err, diff)
	}
}
