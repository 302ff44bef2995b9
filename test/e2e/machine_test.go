//go:build linux

package e2e

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/internal/packaging/programs"
	"dormouse.dev/dormouse/test/internal/kit"
)

// login applies machine.yaml with a new key, and returns the options with which ssh uses that.
func (s space) login() []string {
	folder := s.T.TempDir()
	s.Text(kit.Output(s.Command(s.Ctx, s.Path(programs.SSHKeygen), "-t", "ed25519", "-N", "", "-f", folder+"/key")))
	public, err := os.ReadFile(folder + "/key.pub")
	s.Must(err)
	s.Apply(strings.Replace(s.example("machine.yaml"), "ssh-ed25519 AAAA... you@example.com", strings.TrimSpace(string(public)), 1))
	return []string{
		"-F",
		"none",
		"-i",
		folder + "/key",
		"-o",
		"BatchMode=yes",
		"-o",
		"StrictHostKeyChecking=accept-new",
		"-o",
		"UserKnownHostsFile=" + folder + "/known",
	}
}

// It deletes the host's pods, so it runs alone.
func TestMachineExampleOutlivesItsHostsPods(t *testing.T) {
	s := alone(t)
	options := s.login()
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	ssh := func(command string) (string, error) {
		cmd := s.Command(s.Ctx, s.Dormouse, append(append([]string{"-n", s.Name, "vm", "ssh", "root@box", "--"}, options...), command)...)
		cmd.Env = append(cmd.Env, "PATH="+strings.TrimSuffix(s.Path(programs.SSH), "/ssh"))
		return kit.Output(cmd)
	}
	boot := s.Text(ssh(bootID))
	_, err := ssh("exit 7")
	s.Refused(err, "exit status 7")
	s.AwaitField("pod/"+s.reservation(), ".status.phase", "Running")
	s.Contains(s.Kube("get", "pods", "-o", "jsonpath={..requests.memory}"), "256Mi")

	s.Kube("delete", "pods", "-n", kit.System, "-l", "app.kubernetes.io/component in (agent, runtime)")
	s.Kube("rollout", "status", "-n", kit.System, "daemonsets")
	s.Contains(s.Text(ssh(bootID)), boot)

	reservation := s.reservation()
	s.sleep("box")
	s.Gone(reservation, &corev1.Pod{})
	s.Contains(s.Text(s.Run("logs", "box")), "box has booted")
	s.Contains(s.Text(s.Run("get", "vm")), "box", "Asleep", "on disk")
	proxy := fmt.Sprintf("ProxyCommand=%s -n %s connect --stdio %%h %%p", s.Dormouse, s.Name)
	s.Contains(s.Text(kit.Output(s.Command(s.Ctx, s.Path(programs.SSH), append(options, "-o", proxy, "root@box", bootID)...))), boot)

	s.sleep("box")
	s.Contains(s.Text(s.Run("vm", "restart", "box")), "restarted")
	if s.Text(ssh(bootID)) == boot {
		t.Error("it is the same boot")
	}

	// Its Service admits its own namespace, and no other.
	s.Must(s.client(nil).AwaitAddress(s.Ctx, "box:22"))
	for from, want := range map[*kit.Client]string{s.client(nil): "SSH-", alone(t, "other").client(nil): ""} {
		var greeting []byte
		if conn, err := from.Dial(s.Ctx, "box."+s.Name+":22"); err == nil {
			greeting, _ = io.ReadAll(io.LimitReader(conn, 4))
			_ = conn.Close()
		}
		if string(greeting) != want {
			t.Errorf("%s got %q, want %q", from.Name, greeting, want)
		}
	}
}

func (s space) reservation() (name string) {
	s.T.Helper()
	s.Eventually(func() (err error) {
		name, err = s.Kubectl(
			s.Ctx,
			"",
			"get",
			"-n",
			s.Name,
			"pods",
			"-l",
			"dormouse.dev/instance=box",
			"-o",
			"jsonpath={.items[0].metadata.name}",
		)
		return err
	})
	return name
}

// console types a command, and returns once the guest has said that it worked.
func (s space) console(name, command string) {
	s.T.Helper()
	s.Eventually(func() error {
		log, err := s.Run("logs", name)
		if !strings.Contains(log, "has booted") {
			return fmt.Errorf("its log is %q, %w", log, err)
		}
		return nil
	})
	mark := rand.Text()
	cmd := s.Command(s.Ctx, s.Dormouse, "-n", s.Name, "vm", "console", name)
	keys, keysErr := cmd.StdinPipe()
	screen, err := cmd.StdoutPipe()
	s.Must(keysErr)
	s.Must(err)
	s.Must(cmd.Start())
	fmt.Fprintf(keys, "%s; echo %s=$?\n", command, mark)
	var shown []byte
	for chunk := make([]byte, 4096); !bytes.Contains(shown, []byte(mark+"=0")); {
		count, err := screen.Read(chunk)
		shown = append(shown, chunk[:count]...)
		if err != nil || bytes.Contains(shown, []byte(mark+"=1")) {
			s.T.Fatalf("%v: %s", err, shown)
		}
	}
	fmt.Fprint(keys, "\x1d")
	s.Must(cmd.Wait())
}

func TestMachineNetworkExample(t *testing.T) {
	kit.Slow(t, "it boots several emulated guests")
	s := shared(t)
	types, _, _ := strings.Cut(s.example("machine.yaml"), "---\n")
	folder := t.TempDir()
	content := append([]byte("imported\n"), make([]byte, 3<<20)...)
	s.Must(os.WriteFile(folder+"/in", content, 0o644))
	s.Text(s.Run("disk", "import", "data", folder+"/in"))
	_, err := s.Run("disk", "import", "data", folder+"/in")
	s.Refused(err, "--overwrite")
	s.Must(os.WriteFile(folder+"/large", make([]byte, 5<<20), 0o644))
	_, err = s.Run("disk", "import", "data", folder+"/large", "--overwrite")
	s.Refused(err, "left as it was", "grow the Disk")

	s.Apply(types + "---\n" + s.example("machine-network.yaml"))
	// The other guest may still be booting.
	s.console("web", "timeout 120 sh -c 'until ping -c 1 -W 1 10.0.0.10; do :; done'")
	s.console("db", "[ $(head -c 8 /dev/vdc) = imported ] && echo exported > /dev/vdc && sync")
	_, err = s.Run("disk", "export", "data", folder+"/out")
	s.Refused(err, "a guest has the disk")
	s.Kube("delete", "instances", "--all")
	s.AwaitField("disk/data", ".status.instanceRef", "")
	s.Text(s.Run("disk", "export", "data", folder+"/out"))
	exported, err := os.Open(folder + "/out")
	s.Must(err)
	defer exported.Close()
	start, _ := io.ReadAll(io.LimitReader(exported, 10))
	if size, _ := exported.Seek(0, io.SeekEnd); size != 1<<30 || string(start) != "exported\n\x00" {
		t.Errorf("the export has %d bytes that begin %q", size, start)
	}
}
