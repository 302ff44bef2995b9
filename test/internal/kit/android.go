//go:build linux

package kit

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/localcluster/controlplane"
	"dormouse.dev/dormouse/internal/packaging/image"
	"dormouse.dev/dormouse/internal/packaging/programs"
)

const (
	// StandInImage takes the place of redroid's.
	StandInImage = "test.invalid/redroid:1"
	// ToolsImage has adb and a shell.
	ToolsImage = "test.invalid/adb-tools:1"
)

// ADB is the real client.
var ADB = programs.Program{Name: "adb", Debian: "adb"}

// AndroidValues switch the family on, in dormouse install.
var AndroidValues = []string{"--set=families.android=true", "--set=android.images={redroid/redroid:*," + StandInImage + "}"}

// AllowAndroid does what an administrator does for a namespace, and makes the two claims that devices use by default.
func (a *Access) AllowAndroid(ctx context.Context, namespace string) error {
	label := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"dormouse.dev/android":"true"}}}`))
	err := a.Patch(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, label)
	layers := strings.Replace(ClaimYAML("redroid-data-diff-pvc"), "ReadWriteMany", "ReadWriteOnce", 1)
	return errors.Join(err, ApplyYAML(ctx, a, namespace, ClaimYAML("redroid-data-base-pvc")), ApplyYAML(ctx, a, namespace, layers))
}

// ClaimYAML returns a claim that many pods can mount.
func ClaimYAML(name string) string {
	return "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: " + name +
		"}, spec: {accessModes: [ReadWriteMany], resources: {requests: {storage: 1Gi}}}}"
}

// standInScripts are the few of Android's programs that Dormouse and adb call.
var standInScripts = map[string]string{
	"getprop":   `cat "/dev/__properties__/$1" 2>/dev/null || echo`,
	"pm":        `[ "$(getprop sys.boot_completed)" = 1 ] && echo package:/system/framework/framework-res.apk`,
	"grep":      `grep "$@"`,
	"screencap": `exec /init screencap`,
	"cmd":       `while [ "$1" != -S ]; do shift; done; mkdir -p /data/app && head -c "$2" > /data/app/base.apk && echo Success`,
}

// LoadAndroid gives the node StandInImage and ToolsImage. The tools must have ADB and Busybox.
func (c *Cluster) LoadAndroid(ctx context.Context) error {
	device := &image.Builder{Entrypoint: []string{"/init", "qemu=1", "androidboot.hardware=redroid"}, User: "0"}
	for name, script := range standInScripts {
		device.AddBytes("/system/bin/"+name, []byte("#!/system/bin/sh\n"+script+"\n"))
	}
	tools := &image.Builder{User: "0", Env: c.Env()}
	tools.AddBytes("/etc/passwd", []byte("root:x:0:0::/tmp:/bin/sh\n"))
	err := errors.Join(
		device.AddProgram(ctx, "/init", c.StandIn), device.AddProgram(ctx, "/system/bin/sh", c.Path(Busybox)),
		tools.AddProgram(ctx, "/bin/adb", c.Path(ADB)), tools.AddProgram(ctx, "/bin/sh", c.Path(Busybox)),
	)
	if err != nil {
		return err
	}
	return errors.Join(c.Load(ctx, StandInImage, device), c.Load(ctx, ToolsImage, tools))
}

// ADBServer is an adb server of one's own, with its own port and keys.
type ADBServer struct {
	// Env makes a program use it, and find adb on its PATH.
	Env    []string
	path   string
	home   string
	server *exec.Cmd
}

// StartADB starts a server that looks for no emulators and no devices by itself.
func (t *Tools) StartADB(ctx context.Context) (*ADBServer, error) {
	port, err := controlplane.FreePort(0)
	if err != nil {
		return nil, err
	}
	home, err := os.MkdirTemp("", "dormouse-adb-")
	if err != nil {
		return nil, err
	}
	a := &ADBServer{path: t.Path(ADB), home: home, Env: append(t.Env(),
		"HOME="+home, "TMPDIR="+home, "ANDROID_ADB_SERVER_PORT="+strconv.Itoa(port), "ADB_LOCAL_TRANSPORT_MAX_PORT=0", "ADB_MDNS=0",
		"PATH="+filepath.Dir(t.Path(ADB))+":"+os.Getenv("PATH"),
	)}
	a.server = a.Command(context.WithoutCancel(ctx), "server", "nodaemon")
	a.server.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := a.server.Start(); err != nil {
		return nil, err
	}
	// Asking adb itself would have it start a second server.
	return a, Eventually(ctx, Timeout, func() error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// Stop ends the server.
func (a *ADBServer) Stop() {
	_ = a.server.Process.Kill()
	_ = a.server.Wait()
	_ = os.RemoveAll(a.home)
}

// Command prepares a run of adb.
func (a *ADBServer) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, a.path, args...)
	cmd.Env = a.Env
	return cmd
}

// Connect attaches a device.
func (a *ADBServer) Connect(ctx context.Context, address string) error {
	said, err := Output(a.Command(ctx, "connect", address))
	if err == nil && !strings.HasPrefix(said, "connected to") {
		err = fmt.Errorf("adb connect: %s", said)
	}
	return err
}
