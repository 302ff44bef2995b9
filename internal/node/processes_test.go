package node

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const podUID = "0a1b2c3d-0000-4000-8000-0123456789ab"

// addProcess writes the files of a process, as they are in /proc.
func addProcess(t *testing.T, root string, pid, parent int, network, cgroup string) {
	t.Helper()
	dir := filepath.Join(root, fmt.Sprint(pid))
	stat := fmt.Sprintf("%d (a) S 1 (b) S %d%s %d 0", pid, parent, strings.Repeat(" 0", 17), pid)
	if err := errors.Join(
		os.MkdirAll(dir+"/ns", 0o755),
		os.WriteFile(dir+"/stat", []byte(stat), 0o644),
		os.WriteFile(dir+"/cgroup", []byte(cgroup+"\n"), 0o644),
		os.Symlink(network, dir+"/ns/net"),
	); err != nil {
		t.Fatal(err)
	}
}

func TestOnlyWhatARuntimeAddsToAContainerIsAnExec(t *testing.T) {
	underscored := strings.ReplaceAll(podUID, "-", "_")
	for driver, format := range map[string]string{
		"cgroupfs": "5:memory:/kubepods/burstable/pod" + podUID + "/%s",
		"systemd":  "0::/../../kubepods-burstable-pod" + underscored + ".slice/cri-containerd-%s.scope",
		"CRI-O":    "0::/kubepods.slice/kubepods-pod" + underscored + ".slice/crio-%s.scope/container",
	} {
		t.Run(driver, func(t *testing.T) {
			root := t.TempDir()
			sandbox := fmt.Sprintf(format, strings.Repeat("a", 64))
			container := fmt.Sprintf(format, strings.Repeat("b", 64))
			const shim, first, child, exec = 10, 12, 13, 14
			addProcess(t, root, 1, 0, "net:[1]", "0::/init.scope")
			addProcess(t, root, shim, 1, "net:[1]", container)
			addProcess(t, root, 11, shim, "net:[2]", sandbox)
			addProcess(t, root, first, shim, "net:[2]", container)
			addProcess(t, root, child, first, "net:[2]", container)
			table := newProcessTable(root)
			expect := func(at, minAge time.Duration, want int) {
				t.Helper()
				if err := table.scan(start.Add(at)); err != nil {
					t.Fatal(err)
				}
				if got := countExecs(table.of(podUID), minAge, start.Add(at)); got != want || len(table.of(podUID)) < 3 {
					t.Errorf("at %s, there are %d execs among %+v", at, got, table.of(podUID))
				}
			}
			expect(0, 0, 0)

			addProcess(t, root, exec, shim, "net:[2]", container)
			addProcess(t, root, exec+1, exec, "net:[2]", container)
			expect(time.Second, 0, 1)
			expect(2*time.Second, 5*time.Second, 0)
			expect(6*time.Second, 5*time.Second, 1)

			// What the command leaves running becomes a child of the container's first process.
			if err := errors.Join(os.RemoveAll(table.path(exec, "")), os.RemoveAll(table.path(exec+1, ""))); err != nil {
				t.Fatal(err)
			}
			addProcess(t, root, exec+1, first, "net:[2]", container)
			expect(time.Minute, 0, 0)
		})
	}
}
