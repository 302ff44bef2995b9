//go:build linux

package e2e

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"image/png"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/internal/localcluster/node"
	"dormouse.dev/dormouse/test/internal/kit"
)

// The stand-in needs no binder.
const phone = "disableBinderCheck: true, "

// android returns a namespace that admits devices, with a pod called dev that has adb.
func android(t *testing.T) space {
	s := shared(t)
	s.Must(s.AllowAndroid(s.Ctx, s.Name))
	s.Kube("run", "dev", "--image="+kit.ToolsImage, "--command", "--", "sh", "-c", "trap exit TERM; sleep 3600 & wait")
	return s
}

// adb runs adb in the pod dev.
func (s space) adb(args ...string) string {
	s.T.Helper()
	return s.Kube(append([]string{"exec", "dev", "--", "adb"}, args...)...)
}

func (s space) awaitDevice(name, state string) {
	s.T.Helper()
	s.AwaitField("redroidinstance/"+name, ".status.state", state)
}

func (s space) attach(name string) {
	s.T.Helper()
	s.Kube("wait", "pod/dev", "--for=condition=Ready", "--timeout=2m")
	s.Eventually(func() error {
		if said := s.adb("connect", name+":5555"); !strings.Contains(said, "connected to") {
			return fmt.Errorf("adb connect: %s", said)
		}
		return nil
	})
}

// cli returns a way to run dormouse on the host, with an adb server of the test's own.
func (s space) cli() func(input string, args ...string) (string, error) {
	adb, err := s.StartADB(s.Ctx)
	s.Must(err)
	s.T.Cleanup(adb.Stop)
	return func(input string, args ...string) (string, error) {
		cmd := s.Command(s.Ctx, s.Dormouse, append([]string{"-n", s.Name}, args...)...)
		cmd.Env = append(cmd.Env, adb.Env...)
		cmd.Stdin = strings.NewReader(input)
		return kit.Output(cmd)
	}
}

func TestADBWakesADeviceAndStaysAttached(t *testing.T) {
	s := android(t)
	s.Device("pixel", phone+"index: 0, sleep: {after: 3s}")
	s.awaitDevice("pixel", "Asleep")

	// Nobody has ever talked to it, and attaching wakes nothing.
	s.attach("pixel")
	s.Throughout(time.Second, s.FieldIs("redroidinstance/pixel", ".status.state", "Asleep"))
	s.Contains(s.adb("shell", "getprop sys.boot_completed; echo kept > /data/note"), "1")
	s.AwaitField("redroidinstance/pixel", ".status.lastWake.by", s.Name+"/dev")
	attached := s.adb("devices", "-l")

	s.awaitDevice("pixel", "Asleep")
	s.Gone(s.Text(s.Field("redroidinstance/pixel", ".status.layer")), &corev1.Pod{})
	// It is silent for several times the idle time.
	s.Contains(s.adb("shell", "sleep 12; cat /data/note"), "kept")
	// A new transport id would show that adb had redialled.
	if now := s.adb("devices", "-l"); now != attached {
		t.Errorf("adb had\n%sand now has\n%s", attached, now)
	}
}

func TestLayersAndTheDeviceCommands(t *testing.T) {
	s := android(t)
	run := s.cli()
	shell := func(device, command string) string { return s.Text(run("", "android", "shell", device, command)) }
	s.Device("base", phone+"index: 0, baseMode: true")
	shell("base", "echo from the base > /data/shared")

	s.Device("one", phone+"index: 1, screen: {width: 100, height: 200}, sleep: {after: 1h}")
	s.Device("two", phone+"index: 2, disableKmsgRedirect: true")
	s.AwaitReady("redroidinstance/one", "LayerInUse", "being written by the device base")
	s.Text(s.Run("suspend", "base"))
	_, err := run("", "android", "shell", "base", "true")
	s.Refused(err, "suspended", "dormouse wake")

	s.Contains(
		shell("one", "echo mine >> /data/shared; cat /data/shared; touch /data-base/x 2>&1 || true"),
		"from the base\nmine\n",
		"Read-only",
	)
	if got := shell("two", "cat /data/shared"); got != "from the base\n" {
		t.Errorf("the other device sees %q", got)
	}
	s.Contains(s.Text(s.Run("logs", "one")), "init: the stand-in has booted")
	s.Text(s.Run("resume", "base", "--wait=false"))
	s.AwaitReady("redroidinstance/base", "LayerInUse", "in use by the device one, the device two")
	s.Kube("delete", "device", "base", "two")

	folder := t.TempDir()
	content := []byte(strings.Repeat(rand.Text(), 200_000))
	apk := filepath.Join(folder, "my app.apk")
	back := filepath.Join(folder, "back")
	s.Must(os.WriteFile(apk, content, 0o644))
	s.Contains(s.Text(run("", "android", "install", "one", "-r", apk)), "Success")
	s.Text(run("", "android", "adb", "one", "--", "pull", "/data/app/base.apk", back))
	if pulled, _ := os.ReadFile(back); !bytes.Equal(pulled, content) {
		t.Errorf("%d bytes were installed, and %d others came back", len(content), len(pulled))
	}
	picture, err := png.DecodeConfig(strings.NewReader(s.Text(run("", "android", "screenshot", "one", "-"))))
	if err != nil || picture.Width != 100 || picture.Height != 200 {
		t.Errorf("the screenshot is %+v: %v", picture, err)
	}
	s.Contains(s.Text(run("typed\n", "android", "shell", "one", "cat")), "typed")
	_, err = run("", "android", "shell", "one", "exit 7")
	s.Refused(err, "exit status 7")

	// An edit, and the loss of its pod, each give it a new pod on the same data.
	s.Device("one", phone+"index: 1, screen: {dpi: 99}, sleep: {after: 1h}")
	s.AwaitField("redroidinstance/one", ".status.observedGeneration", "2")
	s.Contains(shell("one", "getprop ro.boot.redroid_dpi; cat /data/shared"), "99", "mine")
	s.Kube("delete", "pod", "-l", "dormouse.dev/device=one")
	s.Contains(shell("one", "cat /data/shared"), "mine")

	_, err = run("yes\n", "android", "reset", "one")
	s.Refused(err, "Type one to go on", "nothing was changed")
	s.Contains(s.Text(run("one\n", "android", "reset", "one")), "back to its base layer")
	if got := shell("one", "cat /data/shared; ls /data"); got != "from the base\nshared\n" {
		t.Errorf("after a reset it has %q", got)
	}
}

func TestADeviceKeepsItsKernelSettingsToItself(t *testing.T) {
	s := android(t)
	run := s.cli()
	shell := func(device, command string) string { return s.Text(run("", "android", "shell", device, command)) }
	// The stand-in writes the host name through /proc/sys, and uname asks the kernel itself.
	const ask = "echo $(cat /proc/sys/kernel/hostname) $(uname -n)"
	s.Device("wrapped", phone+"index: 0, gpuMode: auto")
	s.Device("bare", phone+"index: 1, disableInitWrapper: true")
	s.Contains(shell("wrapped", ask), "set-by-init wrapped")
	s.Contains(shell("bare", ask), "set-by-init set-by-init")

	s.Contains(shell("wrapped", "getprop ro.boot.hardware; getprop ro.boot.redroid_net_dns1"), "redroid\n"+node.Address+"\n")

	shell("wrapped", "echo 60000 > /proc/sys/kernel/ns_last_pid")
	s.Eventually(func() error {
		if shell("wrapped", "echo $(($$ < 50000))") != "1\n" {
			return errors.New("process IDs are still near the limit of 32-bit programs")
		}
		return nil
	})
}

func TestALayerIsNotUsedOnABaseThatHasChanged(t *testing.T) {
	s := android(t)
	run := s.cli()
	shell := func(device, command string) string { return s.Text(run("", "android", "shell", device, command)) }
	s.Device("reset", phone+"index: 1")
	s.Device("kept", phone+"index: 2")
	for _, name := range []string{"reset", "kept"} {
		shell(name, "echo old > /data/packages")
		s.Text(s.Run("suspend", name))
	}
	s.Device("base", phone+"index: 0, baseMode: true")
	shell("base", "echo new > /data/packages")
	s.Kube("delete", "device", "base")
	for _, name := range []string{"reset", "kept"} {
		s.Text(s.Run("resume", name, "--wait=false"))
		s.AwaitReady("redroidinstance/"+name, "BaseChanged", "allowBaseChange")
	}

	s.Text(run("", "android", "reset", "reset", "--yes"))
	s.Device("kept", phone+"index: 2, allowBaseChange: true")
	for name, want := range map[string]string{"reset": "new", "kept": "old"} {
		s.AwaitReady("redroidinstance/"+name, "Booted")
		s.Contains(shell(name, "cat /data/packages"), want)
	}
}

func TestANodeWithoutBinder(t *testing.T) {
	if filesystems, _ := os.ReadFile("/proc/filesystems"); bytes.Contains(filesystems, []byte("binder")) {
		t.Skip("this kernel has binder")
	}
	s := android(t)
	s.Device("pixel", "index: 0, sleep: {after: 1h}")
	s.AwaitReady("redroidinstance/pixel", "BinderMissing", "modprobe binder_linux")
	_, err := s.cli()("", "android", "shell", "pixel", "true")
	s.Refused(err, "is Failed", "modprobe binder_linux")

	s.Device("pixel", phone+"index: 0, sleep: {after: 1h}")
	s.AwaitReady("redroidinstance/pixel", "Booted")
}

func TestADeviceWhoseOverlayFailsIsNeverReady(t *testing.T) {
	s := android(t)
	s.Device("pixel", phone+"index: 0, suspend: true, sleep: {after: 1h, holdTimeout: 15s}")
	s.Task("spoil",
		`instances: [{name: pixel}], suspendInstance: true, android: None, integrations: [{name: tool, image: TOOLS, command: [sh, -c, 'echo > /data-diff/work']}]`)
	s.AwaitField("redroidtask/spoil", ".status.state", "Completed")
	_, err := s.Run("wake", "device/pixel")
	s.Refused(err, "with its data on its claim")
	s.Contains(s.Text(s.Run("logs", "device/pixel")), "mounting /data failed", "the stand-in has booted")
}

func TestAToolFindsItsDeviceOnLoopback(t *testing.T) {
	s := android(t)
	s.Device("pixel", phone+"index: 0")
	s.Task("bot", `instances: [{name: pixel}], localADB: true, integrations: [{name: tool, image: TOOLS,
		command: [sh, -ec, 'adb connect 127.0.0.1:5555; adb -s 127.0.0.1:5555 shell echo reached']}]`)
	s.AwaitField("redroidtask/bot", ".status.state", "Completed")
	s.Contains(s.Text(s.Run("task", "logs", "bot")), "reached")
}

func TestAndroidExamples(t *testing.T) {
	kit.Slow(t, "it starts the devices of every example")
	s := android(t)
	s.Apply(strings.NewReplacer("image: redroid/redroid:16.0.0-latest",
		"image: "+kit.StandInImage+"\n  disableBinderCheck: true", "10Gi", "1Gi", "20Gi", "1Gi").Replace(s.example("android.yaml")))
	s.awaitDevice("pixel", "Running")
	s.attach("pixel")
	s.adb("shell", "echo precious > /data/note")
	s.sleep("pixel")

	s.Apply(strings.NewReplacer("registry.example.com/adb-tools:1",
		kit.ToolsImage, "busybox:1.37", kit.ToolsImage).Replace(s.example("android-tasks.yaml")))
	s.Kube("wait", "rtask/backup", "--for=condition=Complete", "--timeout=2m")
	s.Contains(s.Text(s.Run("task", "logs", "backup")), "upper/note")
	// The backup has woken nothing.
	s.awaitDevice("pixel", "Asleep")

	s.Contains(s.Text(s.Run("task", "trigger", "smoke", "--wait")), "pixel: Succeeded")
	s.Contains(s.Text(s.Run("task", "logs", "smoke", "--instance", "pixel")), "36")
	s.AwaitField("redroidinstance/pixel", ".status.lastWake.by", "task/smoke")
	s.Contains(s.Text(s.Run("task", "list")), "backup", "Completed", "0 3 * * *", "Scheduled")
	s.Contains(s.Text(s.Run("task", "describe", "smoke")), "Europe/Berlin", "pixel", "Succeeded")
}

func TestTasksTakeTurnsAtARealDevice(t *testing.T) {
	kit.Slow(t, "it boots a device for each run")
	s := android(t)
	s.Apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: words}, data: {first: scheduled}}")
	s.Device("pixel", phone+"index: 3, suspend: true")
	// Each tool connects once, with no retry, and a second Android on the data would crash.
	s.Task("nightly",
		`instances: [{name: pixel}], schedule: "* * * * *", wakeInstance: true, integrations: [{name: tool, image: TOOLS, adbConnect: true,
		command: [sh, -ec, 'adb shell "[ \$(getprop sys.boot_completed) = 1 ] && echo $(cat /etc/word) >> /data/log"'], configs: [{configMapName: words, key: first, mountPath: /etc/word}]}]`)
	s.AwaitText("redroidinstance/pixel", ".status.woken[*].actor", "task/nightly")
	s.Task("private",
		`instances: [{name: pixel}], suspendInstance: true, ttlSecondsAfterFinished: 0, integrations: [{name: tool, image: TOOLS, adbConnect: true,
		command: [adb, shell, 'echo "private  $INSTANCE_INDEX" >> /data/log']}]`)
	s.AwaitText("redroidtask/private", ".status.instances[0].waiting", "the turn of the task nightly")
	s.Kube("patch", "rtask/nightly", "--type=merge", "-p", `{"spec":{"suspend":true}}`)
	s.AwaitField("redroidtask/private", ".status.state", "Completed")
	s.AwaitField("redroidtask/nightly", ".status.instances[0].lastRun.result", "Succeeded")

	s.Task("fails", `instances: [{name: pixel}], suspendInstance: true, android: None, integrations: [{name: tool, image: TOOLS,
		command: [sh, -c, 'cat /data-diff/upper/log; exit 1']}]`)
	s.AwaitReady("redroidtask/fails", "JobFailed", "it failed on pixel")
	s.Contains(s.Text(s.Run("task", "logs", "fails")), "scheduled\nprivate")
	s.AwaitField("redroidinstance/pixel", ".status.state}{.status.woken}{.status.suspended}{.status.podName", "Stopped")
}

// TestRealAndroid needs a kernel with binder, and a way to pull the image that DORMOUSE_REDROID_IMAGE names.
func TestRealAndroid(t *testing.T) {
	reference := os.Getenv("DORMOUSE_REDROID_IMAGE")
	if reference == "" {
		t.Skip("to run the real Android, set DORMOUSE_REDROID_IMAGE, as to redroid/redroid:16.0.0-latest")
	}
	s := android(t)
	settings := func() string {
		return s.Text(kit.Output(exec.Command("sysctl", "kernel.modprobe", "kernel.pid_max", "kernel.panic_on_oops", "kernel.kptr_restrict")))
	}
	before := settings()
	s.Apply(kit.ObjectYAML(
		"RedroidInstance",
		"pixel",
		fmt.Sprintf("image: %q, index: 0, sleep: {after: 30s, holdTimeout: 15m}", reference),
	))
	s.Kube("wait", "device/pixel", "--for=condition=Ready", "--timeout=20m")
	if after := settings(); after != before {
		t.Errorf("this machine had\n%sand now has\n%s", before, after)
	}
	s.attach("pixel")
	s.adb("shell", "echo kept > /data/local/tmp/note")
	s.awaitDevice("pixel", "Asleep")
	s.Contains(s.adb("shell", "cat /data/local/tmp/note; pm path android"), "kept", "package:")
	s.Contains(s.Text(s.Run("logs", "pixel", "-c", "kmsg")), "init")
	_, err := png.DecodeConfig(strings.NewReader(s.Text(s.cli()("", "android", "screenshot", "pixel", "-"))))
	s.Must(err)
}
