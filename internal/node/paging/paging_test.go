package paging

import (
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"
)

func tree(t *testing.T, files map[string]string) string {
	root := t.TempDir()
	all := fstest.MapFS{}
	for name, content := range files {
		all[name] = &fstest.MapFile{Data: []byte(content)}
	}
	if err := os.CopyFS(root, all); err != nil {
		t.Fatal(err)
	}
	return root
}

const (
	podUID     = "0b1c2d3e-4f50-6172-8394-a5b6c7d8e9f0"
	systemdPod = "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod0b1c2d3e_4f50_6172_8394_a5b6c7d8e9f0.slice/"
)

func TestALaterAgentRestoresTheLimitsOnSwap(t *testing.T) {
	limits := map[string]string{"": "max\n", "none.scope/": "0", "limited.scope/": "4096000"}
	files := map[string]string{"cgroup.controllers": "memory"}
	for dir, limit := range limits {
		files[systemdPod+dir+"memory.swap.max"] = limit
	}
	root := tree(t, files)
	for _, allowed := range []bool{true, true, false, false} {
		if err := OpenHierarchy(root).Pods()[podUID].AllowSwap(allowed); err != nil {
			t.Fatal(err)
		}
		for dir, limit := range limits {
			path := filepath.Join(root, systemdPod, dir, "memory.swap.max")
			content, _ := os.ReadFile(path)
			if number, _ := readNumber(path); allowed && number < 1<<40 || !allowed && string(content) != limit {
				t.Errorf("with swap allowed: %t, %q has the limit %s", allowed, dir, content)
			}
		}
	}
}

func TestOnlySwapOnADiskCounts(t *testing.T) {
	const heading = "Filename Type Size Used Priority\n/dev/zram0 partition 8000000 0 100\n"
	for swaps, want := range map[string]string{
		"":                                   "its node has no swap on a disk",
		"/swap\\040file file 1000 901 -2\n":  "its node's swap is full",
		"/swap (deleted) file 1000 899 -2\n": "",
		"/a file 1000 1000 -2\n/b file 1000 0 -3\n": "",
	} {
		memory, err := ReadMemory(tree(t, map[string]string{"meminfo": "MemTotal: 16 kB\n", "swaps": heading + swaps}))
		if err != nil || memory.Obstacle() != want || memory.Total != 16*kibibyte {
			t.Errorf("%q gives %+v, %v", swaps, memory, err)
		}
	}
}
