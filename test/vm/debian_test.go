//go:build linux

package vm

import (
	"context"
	"crypto/sha512"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/debian"
	"dormouse.dev/dormouse/test/internal/kit"
)

// These tests boot a Debian that is like the cloud images, and reach it as a user would: with the command line and OpenSSH.

var debianDisk, newestQEMU string

func prepareDebian(ctx context.Context) (err error) {
	debianDisk, err = debian.Guest(ctx)
	if err != nil {
		return err
	}
	newestQEMU, err = debian.NewestQEMU(ctx)
	return err
}

// developer is someone with a home folder and an ssh key.
type developer struct {
	space
	home string
}

func newDeveloper(t *testing.T) developer {
	kit.Slow(t, "it boots Debian under emulation")
	d := developer{space: shared(t), home: t.TempDir()}
	d.Must(os.Mkdir(d.home+"/.ssh", 0o700))
	d.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", d.home+"/.ssh/id_ed25519")
	return d
}

func (d developer) try(program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(d.T.Context(), 10*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(os.Environ(), "HOME="+d.home, "XDG_CACHE_HOME=", "SSH_AUTH_SOCK=", "KUBECONFIG="+rack.Kubeconfig)
	return kit.Output(cmd)
}

func (d developer) run(program string, args ...string) string {
	d.T.Helper()
	return strings.TrimSpace(d.Text(d.try(program, args...)))
}

func (d developer) vm(verb string, args ...string) string {
	d.T.Helper()
	return d.run(rack.Dormouse, append([]string{"vm", verb, "-n", d.Name}, args...)...)
}

// options are needed because OpenSSH ignores HOME.
func (d developer) options() []string {
	return []string{"-i", d.home + "/.ssh/id_ed25519", "-o", "UserKnownHostsFile=" + d.home + "/.ssh/known_hosts", "-o", "LogLevel=ERROR"}
}

func (d developer) in(name, command string) string {
	d.T.Helper()
	return d.vm("ssh", append(append([]string{name, "--"}, d.options()...), command)...)
}

// await runs a condition in the guest until it holds.
func (d developer) await(name, condition string) {
	d.T.Helper()
	d.in(name, "for try in $(seq 120); do "+condition+" && exit; sleep 1; done; ip address; exit 1")
}

// expectRightClock lets a machine sleep, and reads its clock with the first command after that.
func (s space) expectRightClock(name string, in func(name, command string) string) {
	s.T.Helper()
	const asleep = 8 * time.Second
	s.hibernate(name)
	time.Sleep(asleep)
	before := time.Now()
	clock, _ := strconv.ParseInt(in(name, "date +%s"), 10, 64)
	if clock < before.Unix()-1 || clock > time.Now().Unix()+1 {
		s.T.Errorf("the guest's clock says %s at %s", time.Unix(clock, 0), before)
	}
}

// servePacked serves the Debian disk compressed, and returns its URL and its SHA-512.
func (d developer) servePacked() (url, sum string) {
	packed, err := os.Create(filepath.Join(d.T.TempDir(), "debian.raw.zst"))
	d.Must(err)
	disk, err := os.Open(debianDisk)
	d.Must(err)
	defer disk.Close()
	hash := sha512.New()
	writer, err := zstd.NewWriter(io.MultiWriter(packed, hash), zstd.WithEncoderLevel(zstd.SpeedFastest))
	d.Must(err)
	_, err = io.Copy(writer, disk)
	d.Must(errors.Join(err, writer.Close(), packed.Close()))
	server := d.serveAt(kit.RackAddress, http.FileServer(http.Dir(filepath.Dir(packed.Name()))))
	return server.URL + "/debian.raw.zst", fmt.Sprintf("%x", hash.Sum(nil))
}

func TestADeveloperWithDebian(t *testing.T) {
	d := newDeveloper(t)
	host := d.host("a")
	url, sum := d.servePacked()
	userData := filepath.Join(d.home, "user-data")
	d.Must(os.WriteFile(userData, []byte("\ufeff#cloud-config\r\nruncmd:\r\n  - echo ran >> /var/tmp/runs\r\n"), 0o600))
	d.vm("create", "dev", "--image", url, "--checksum", sum, "--user-data", userData, "--disk-size=3Gi", "--fleet", host.Name)
	d.await("dev", "test -e /run/cloud-init/result.json")
	d.equal("who is where", d.in("dev", "whoami; hostname; cat /var/tmp/runs; test -d /sys/firmware/efi || echo BIOS"), "debian\ndev\nran\nBIOS")
	d.Contains(d.in("dev", "cat /run/cloud-init/result.json"), `"errors": []`)
	d.Contains(d.in("dev", "df -BG --output=size /"), "3G")
	d.Contains(d.Text(d.Run("logs", "dev")), "Cloud-init")

	config := filepath.Join(d.home, ".ssh/config")
	d.Must(os.WriteFile(config, []byte(d.vm("ssh-config", append([]string{"dev", "--"}, d.options()...)...)), 0o600))
	withConfig := append(d.options(), "-F", config)
	d.hibernate("dev")
	d.run("scp", append(withConfig, config, "dev:copied")...)
	d.Contains(d.run("ssh", append(withConfig, "dev", "cat copied")...), "ProxyCommand")
	d.forward(withConfig)

	d.expectRightClock("dev", d.in)
	d.Contains(d.in("dev", "timedatectl show-timesync"), "ServerAddress=10.0.2.1", "Stratum=10")

	boot := d.in("dev", "cat /proc/sys/kernel/random/boot_id; head -c 9999999 /dev/urandom > /dev/shm/sample; sudo loginctl enable-linger debian")
	const memory = "cat /proc/sys/kernel/random/boot_id; md5sum /dev/shm/sample"
	remembered := d.in("dev", memory)
	d.Contains(remembered, boot)
	d.vm("snapshot", "dev", "before-upgrade")
	d.vm("clone", "dev/before-upgrade", "copy")
	d.equal("the clone's memory", d.in("copy", memory), remembered)
	d.differ(d.in("dev", identity), d.in("copy", identity))
	d.equal("the key that the clone's server shows",
		d.in("copy", "ssh-keyscan -q -t ed25519 localhost | cut -d' ' -f3"), d.in("copy", "cut -d' ' -f2 /etc/ssh/ssh_host_ed25519_key.pub"))
	d.hibernate("copy")
	d.in("dev", "rm /dev/shm/sample copied; sync")
	d.vm("restore", "dev", "before-upgrade")
	d.equal("the restored memory", d.in("dev", memory+"; test -e copied"), remembered)

	// Without the shell that cloud-init has started, the agent sets the clock, and a clone boots.
	d.in("dev", "sudo sh -c 'systemctl unmask qemu-guest-agent; systemctl start qemu-guest-agent; sync'")
	d.in("dev", "sudo bash <<'END'\n"+deafen+"\nEND")
	d.expectRightClock("dev", d.in)
	original := d.in("dev", identity)
	d.vm("snapshot", "dev", "deaf")
	d.hibernate("dev")
	d.Contains(d.vm("clone", "dev/deaf", "booted"), "booted from its snapshot's disks")
	d.await("booted", "test -e /run/cloud-init/result.json")
	d.differ(original, d.in("booted", identity))
	d.equal("the runs of the user data", d.in("booted", "cat /var/tmp/runs"), "ran")
}

// forward reaches the guest's SSH server through ssh -L.
func (d developer) forward(options []string) {
	socket := filepath.Join(d.home, "forwarded")
	tunnel := exec.CommandContext(d.T.Context(), "ssh", append(options, "-N", "-L", socket+":localhost:22", "dev")...)
	d.Must(tunnel.Start())
	defer tunnel.Wait()         //nolint:errcheck // It is killed.
	defer tunnel.Process.Kill() //nolint:errcheck // It is ours.
	d.Eventually(func() error { return kit.ReadBanner(d.Ctx, "unix", socket) })
}

func TestDebianByUEFIWithChangingNetworks(t *testing.T) {
	d := newDeveloper(t)
	host := d.host("a")
	d.Must(os.Symlink(debianDisk, host.Dir+"/images/debian"))
	key, err := os.ReadFile(d.home + "/.ssh/id_ed25519.pub")
	d.Must(err)
	const vendor = "11111111-2222-3333-4444-555555555555"
	apply := func(more string) {
		d.Object("Instance", "dev", fmt.Sprintf(
			"image: 'host:debian', instanceTypeRef: {name: ordinary}, fleetRef: {name: %s}, sshKeys: [%q], firmware: UEFI, "+
				"efiVars: [{name: Größe, uuid: %s, value: given}], %s", host.Name, key, vendor, more))
	}
	apply("rootDiskSize: 2Gi")
	d.await("dev", "test -e /run/cloud-init/result.json")
	const variables = "/sys/firmware/efi/efivars/"
	d.in("dev", `printf '\7\0\0\0written' | sudo dd status=none of=`+variables+"Own-"+vendor)

	for i, name := range []string{"red", "blue"} {
		d.Object("Network", name, "")
		d.Object("Subnet", name, fmt.Sprintf("networkRef: {name: %s}, cidrs: [10.%d.0.0/24]", name, i+1))
	}
	nics := func(address string) string {
		return "rootDiskSize: 4Gi, networkInterfaces: [{name: a, subnetRef: {name: red}, ips: [" + address + "]}, {name: b, subnetRef: {name: blue}}]"
	}
	for _, address := range []string{"10.1.0.11", "10.1.0.12"} {
		apply(nics(address))
		d.AwaitField("instance/dev", ".status.networkInterfaces[0].ips[0]} {.status.networkInterfaces[*].state", address+" Attached Attached")
		d.await("dev", "[ $(ip -4 -o address | grep -c -e "+address+" -e 10.2.0.2) = 2 ]")
	}

	d.Object("Network", "red", "dns: [192.0.2.53]")
	d.await("dev", "sudo networkctl renew $(ls /sys/class/net | grep ^e) && resolvectl dns | grep -q 192.0.2.53")

	d.vm("restart", "dev")
	d.await("dev", "test -e /run/cloud-init/result.json")
	d.equal("the variables", d.in("dev", "cat "+variables+"Größe-"+vendor+" "+variables+"Own-"+vendor+` | tr -d '\0\7'`), "givenwritten")
	d.Contains(d.in("dev", "df -BG --output=size /"), "4G")

	// Its memory, with its firmware's, goes from the oldest QEMU to the newest.
	boot := d.in("dev", "cat /proc/sys/kernel/random/boot_id")
	d.Text(d.Run("fleet", "drain", host.Name))
	d.upgradeQEMU(host)
	d.Text(d.Run("fleet", "uncordon", host.Name))
	d.AwaitReady("instance/dev", v1alpha1.ReasonRunning)
	d.equal("the boot", d.in("dev", "cat /proc/sys/kernel/random/boot_id"), boot)
}

// upgradeQEMU restarts the host's runtime with the newest QEMU, which is put where every user can run it.
func (s space) upgradeQEMU(host *kit.Host) {
	root := host.Dir + ".qemu"
	s.Must(errors.Join(os.Mkdir(root, 0o755), syscall.Mount(newestQEMU, root, "", syscall.MS_BIND, "")))
	host.OwnQEMU = root + "/launch/bin/qemu-system-x86_64"
	version := s.Text(kit.Output(exec.Command(host.OwnQEMU, "--version")))
	if major, _, _ := strings.Cut(strings.Fields(version)[3], "."); len(major) < 2 || major < "11" {
		s.T.Fatalf("the newest is %s", version)
	}
	if host.Runtime != nil {
		host.Runtime.Stop()
	}
	host.StartRuntime("--accelerator=tcg")
}

func TestMemoryLastsThroughAnUpgradeOfQEMU(t *testing.T) {
	kit.Slow(t, "it needs the newest QEMU")
	s := shared(t)
	host := s.host("a")
	s.vm(host, "dev", sleepy+withDisk)
	sum := s.in("dev", remember+recall)
	s.vmCommand("snapshot", "dev", "one")
	s.hibernate("dev")
	s.upgradeQEMU(host)
	s.equal("the samples", s.in("dev", recall), sum)
	s.hibernate("dev")
	s.equal("the samples that the newest has saved", s.in("dev", recall), sum)
	s.vmCommand("clone", "dev/one", "copy")
	s.equal("the clone's samples", s.in("copy", recall), sum)
	s.vmCommand("restart", "copy")
	s.equal("the clone's name", s.in("copy", "hostname"), "copy")
}
