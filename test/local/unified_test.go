//go:build linux

package local

import (
	"context"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"dormouse.dev/dormouse/internal/host/qemu"
	"dormouse.dev/dormouse/internal/packaging/devenvimage"
	"dormouse.dev/dormouse/internal/packaging/guest"
	"dormouse.dev/dormouse/internal/packaging/image"
	"dormouse.dev/dormouse/internal/packaging/programs"
	"dormouse.dev/dormouse/test/internal/kit"
)

// onlyCgroupV2 starts the guest's init script.
const onlyCgroupV2 = `#!/bin/sh
export PATH=/bin HOME=/root DORMOUSE_CACHE=/cache XTABLES_LIBDIR=/xtables
busybox --install -s /bin
mount -t sysfs sys /sys
mount -t tmpfs run /run
mkdir -p /dev/pts /dev/shm /var/tmp /var/log /var/lib
mount -t devpts pts /dev/pts
mount -t cgroup2 cgroup /sys/fs/cgroup
modprobe -a tcp_diag overlay veth bridge nf_conntrack nf_tables
ip link set lo up
tr -d - < /proc/sys/kernel/random/uuid > /etc/machine-id
`

// demoInContainer runs the demo as a container would: in a cgroup namespace whose root has processes.
const demoInContainer = `
echo '+cpu +cpuset +memory +pids' > /sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/container
echo $$ > /sys/fs/cgroup/container/cgroup.procs
/usr/bin/unshare --cgroup --mount sh -c '
  umount /sys/fs/cgroup && mount -t cgroup2 cgroup /sys/fs/cgroup
  dormouse demo
  echo "left: [$(find /sys/fs/cgroup -mindepth 1 -type d)] [$(cat /sys/fs/cgroup/cgroup.subtree_control)] $(cat /proc/self/cgroup)"
'
`

// dozeUnderEachBehavior switches on a swap disk, and runs dozeInGuest under each swapBehavior of the kubelet.
const dozeUnderEachBehavior = `
mkswap /dev/vdb
swapon /dev/vdb
export PATH=/bin:/var/tmp/cluster/bin KUBECONFIG=/var/tmp/cluster/kubeconfig DORMOUSE_DIR=/var/tmp/cluster
for limited in false true; do
  dormouse up --offline --limited-swap=$limited
  [ $limited = true ] || dormouse install --set doze.enabled=true,families.machines=false,families.devenvs=false --timeout 10m
  sh /etc/doze $limited
  dormouse down
done
`

// dozeInGuest has an application doze and wake, and says what the kernel and the kubelet make of it.
const dozeInGuest = `name=limited-$1
kubectl apply -f - <<EOF
{apiVersion: dormouse.dev/v1alpha1, kind: Application, metadata: {name: $name}, spec: {image: "dormouse.invalid/hello:1", port: 8080,
  resources: {requests: {cpu: 100m, memory: 200Mi}}, sleep: {dozeAfter: 2s, after: never}}}
EOF
await() { kubectl wait --timeout=90s "$@"; }
show() {
  pod=$(kubectl get pods -l dormouse.dev/application=$name -o jsonpath='{.items[0].metadata.uid}')
  for cgroup in $(find /sys/fs/cgroup -name "pod$pod"); do
    echo "$name $1: swapped $(cat $cgroup/memory.swap.current), limits" $(cat $cgroup/*/memory.swap.max | sort)
  done
  kubectl get pods -l dormouse.dev/application=$name -o jsonpath='{.items[0].status.containerStatuses[0].resources.requests} {..restartCount}{"\n"}'
  kubectl get application/$name -o jsonpath='{.status.freed} {.status.doze.notes}{"\n"}'
}
await application/$name --for=jsonpath='{.status.freed.cpu}'
show dozing
dormouse wake $name --for 1h
await pods -l dormouse.dev/application=$name --for=jsonpath='{.status.containerStatuses[0].resources.requests.cpu}=100m'
sleep 5
show awake
kubectl delete application/$name
`

// The stories of dozeInGuest. The agent raises a container's limit on swap by a number with 16 digits, and lowers it again.
const (
	withNoSwap = `limited-false dozing: swapped [1-9]\d{6,},.*"memory":"\d?\dMi"} 0\s+{"cpu":"\d+m","memory":"1\d\dMi"}` +
		`.*limited-false awake: swapped \d+, limits 0 (0|max)\s+{"cpu":"100m","memory":"200Mi"} 0`
	withLimitedSwap = `limited-true dozing: swapped [1-9]\d{6,},.*{"cpu":"\d?\dm","memory":"200Mi"} 0\s+{"cpu":"\d+m"} .*the kubelet refuses` +
		`.*limited-true awake: swapped \d+, limits (0 )?[1-9]\d{6,9}( max)?\s+{"cpu":"100m","memory":"200Mi"} 0`
)

const (
	// plainCPU has no AVX, which is slow to emulate.
	plainCPU = "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+aes,+pclmulqdq"
	// Emulated, the API server would miss its own deadlines. slowClock tells the guest that its processor counts at 12 GHz,
	// so that its clock runs at about a quarter of the real one.
	slowClock = "clocksource=tsc tsc_early_khz=12000000 mitigations=off"
)

var unshare = programs.Program{Name: "unshare", Debian: "util-linux"}

func TestTheDemoRunsInAContainerOnCgroupV2(t *testing.T) {
	runOnCgroupV2(t, demoInContainer, `local cluster ready.*hello   Asleep.*woke application/hello.*left: \[\] \[\] 0::/\s`)
}

func TestDozingWorksOnCgroupV2(t *testing.T) {
	runOnCgroupV2(t, dozeUnderEachBehavior, withNoSwap+".*"+withLimitedSwap)
}

// runOnCgroupV2 runs script in a guest, and fails unless its output matches story.
func runOnCgroupV2(t *testing.T, script, story string) {
	kit.Slow(t, "it runs a whole cluster in an emulated guest")
	s := &kit.Space{T: t, Ctx: t.Context()}
	wanted := slices.Concat(programs.ControlPlane, programs.Node)
	set, err := programs.Ensure(s.Ctx, os.Stderr, append(wanted, unshare)...)
	s.Must(err)
	cache := s.Text(programs.CacheDir())
	folder := filepath.Join(t.TempDir(), "image")
	s.Must(guest.Assemble(s.Ctx, os.Stderr, folder, guest.Extension{
		Size:    "4G",
		Modules: slices.Concat(devenvimage.WorkerModules, []string{"net/ipv4"}),
		Roots:   set.Roots(),
		Add: func(root *image.Builder, _ string) error {
			root.AddBytes("/etc/inittab", []byte("::sysinit:/etc/demo\n"))
			root.AddBytes("/etc/demo", []byte(onlyCgroupV2+script+"reboot -f\n"))
			root.AddBytes("/etc/doze", []byte(dozeInGuest))
			root.AddBytes("/etc/hosts", []byte("127.0.0.1 localhost\n"))
			root.AddBytes("/etc/resolv.conf", nil)
			root.AddBytes("/sbin/modprobe", []byte("#!/bin/sh\nexec /bin/busybox modprobe \"$@\"\n"))
			s.Must(root.AddProgram(s.Ctx, "/bin/dormouse", tools.Dormouse))
			s.Must(root.AddProgram(s.Ctx, "/usr/bin/unshare", set.Path(unshare)))
			for _, program := range wanted {
				dest := "/bin/" + program.Name
				if inCache, ok := strings.CutPrefix(set.Path(program), cache+"/"); ok && program.Conda != "" {
					folder, _, _ := strings.Cut(inCache, "/")
					root.AddBytes("/cache/"+folder+"/.complete", nil)
					dest = "/cache/" + inCache
				}
				s.Must(root.AddProgram(s.Ctx, dest, set.Path(program)))
			}
			addExtensions(s, root, set)
			return nil
		},
	}))

	packages, err := programs.Unpack(s.Ctx, os.Stderr, "qemu-system-x86", "qemu-system-common", "qemu-system-data", "qemu-utils", "seabios")
	s.Must(err)
	install, err := qemu.Find(filepath.Join(packages, "usr/bin/qemu-system-x86_64"))
	s.Must(err)
	cmdline, err := os.ReadFile(folder + "/cmdline")
	s.Must(err)
	s.Must(os.WriteFile(folder+"/swap", nil, 0o600))
	s.Must(os.Truncate(folder+"/swap", 1<<30))
	ctx, cancel := context.WithTimeout(s.Ctx, 25*time.Minute)
	defer cancel()
	machine := exec.CommandContext(ctx, install.System,
		"-L", install.Firmware[0], "-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio",
		"-accel", "tcg", "-cpu", plainCPU, "-smp", "2", "-m", "4096", "-device", "virtio-rng-pci",
		"-kernel", folder+"/kernel", "-initrd", folder+"/initrd", "-append", strings.TrimSpace(string(cmdline))+" "+slowClock,
		"-drive", "if=virtio,format=raw,cache=unsafe,file="+folder+"/disk",
		"-drive", "if=virtio,format=raw,cache=unsafe,file="+folder+"/swap")
	machine.Env = install.Env
	said, err := kit.Output(machine)
	t.Log(said)
	if err != nil || !regexp.MustCompile("(?s)"+story).MatchString(said) {
		t.Errorf("%v; want the guest to say: %s", err, story)
	}
}

// addExtensions adds the libraries that iptables loads for each kind of rule.
func addExtensions(s *kit.Space, root *image.Builder, set *programs.Set) {
	for _, below := range append(set.Roots(), "/") {
		paths, _ := fs.Glob(os.DirFS(below), "usr/lib/*/xtables/*.so")
		for _, path := range paths {
			s.Must(root.AddFile("/xtables/"+filepath.Base(path), filepath.Join(below, path)))
		}
		if len(paths) > 0 {
			return
		}
	}
}
