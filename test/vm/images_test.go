//go:build linux

package vm

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/registry"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/host/qemu"
	"dormouse.dev/dormouse/test/internal/kit"
)

func TestAPrivateImageAndFirstBootData(t *testing.T) {
	s := shared(t)
	host := s.host("a")
	var locked atomic.Bool
	store := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := s.serveAt(kit.RackAddress, http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		if _, password, _ := request.BasicAuth(); locked.Load() && password != "hunter2" {
			response.Header().Set("WWW-Authenticate", "Basic")
			response.WriteHeader(http.StatusUnauthorized)
			return
		}
		store.ServeHTTP(response, request)
	}))
	address := server.Listener.Addr().String()
	s.Text(s.Run("image", "guest", "--push", address+"/tiny:1"))
	locked.Store(true)

	s.vm(
		host,
		"box",
		"image: '"+address+"/tiny:1', imagePullSecret: {name: login}, userDataRef: {name: setup}, ignitionRef: {name: setup, key: config}",
	)
	s.AwaitReady("instance/box", v1alpha1.ReasonNotFound, "there is no Secret setup")
	s.Kube(
		"create",
		"secret",
		"generic",
		"setup",
		"--from-literal=user-data=#!/bin/sh\necho hunter2 > /root/ran",
		`--from-literal=config={"ignition":"hunter2"}`,
	)
	s.Kube("create", "secret", "docker-registry", "login", "--docker-server="+address, "--docker-username=me", "--docker-password=hunter2")
	s.AwaitField("instance/box", ".status.host.state", "Running")
	s.equal("what the guest was given", s.in("box", "hostname; cat /root/ran /sys/firmware/qemu_fw_cfg/by_name/opt/com.coreos/config/raw"),
		"box\nhunter2\n{\"ignition\":\"hunter2\"}")

	// The host has it cached now, which must not make it public.
	s.vm(host, "stranger", "image: '"+address+"/tiny:1'")
	s.AwaitReady("instance/stranger", v1alpha1.ReasonImageUnavailable, "401", "imagePullSecret")
	s.vm(host, "stranger", "image: '"+address+"/tiny:1', imagePullSecret: {name: login}")
	s.AwaitField("instance/stranger", ".status.host.state", "Running")
	if said := s.Kube("get", "instances,events", "-o", "yaml") + host.Logs(); strings.Contains(said, "hunter2") {
		t.Errorf("a secret is in:\n%s", said)
	}
}

func TestBadImagesSayWhyAndLeaveNothing(t *testing.T) {
	s := shared(t)
	host := s.host("a", "--cpus=64")
	install, err := qemu.Find(rack.QEMU)
	s.Must(err)
	served := t.TempDir()
	for _, args := range [][]string{
		{"good", "64M"},
		{"-u", "-b", "/etc/passwd", "-F", "raw", "backed", "1M"},
		{"-o", "data_file=beside", "external", "1M"},
		{"huge", "1G"},
	} {
		create := exec.Command(install.Img, append([]string{"create", "-f", "qcow2"}, args...)...)
		create.Dir, create.Env = served, install.Env
		s.Text(kit.Output(create))
	}
	good, err := os.ReadFile(served + "/good")
	s.Must(errors.Join(
		err,
		os.WriteFile(served+"/cut", good[:1000], 0o644),
		os.WriteFile(served+"/packed", append([]byte("\xfd7zXZ\x00"), good...), 0o644),
	))
	server := s.serveAt(kit.RackAddress, http.FileServer(http.Dir(served)))
	at := func(name, checksumOf string) string {
		content, _ := os.ReadFile(filepath.Join(served, checksumOf))
		return fmt.Sprintf("image: '%s/%s', imageChecksum: 'sha256:%x'", server.URL, name, sha256.Sum256(content))
	}
	cases := map[string][2]string{
		"missing":  {"image: 'host:nothing'", "has nothing of that name"},
		"parent":   {"image: 'host:..'", "has nothing of that name"},
		"path":     {"image: 'host:../images/tiny'", "no OCI reference"},
		"option":   {"image: 'host:tiny,file=/etc/passwd'", "no OCI reference"},
		"absent":   {at("absent", "good"), "404"},
		"swapped":  {at("huge", "good"), "does not match imageChecksum"},
		"backed":   {at("backed", "backed"), "refers to another file"},
		"external": {at("external", "external"), "refers to another file"},
		"cut":      {at("cut", "cut"), "damaged or cut short"},
		"packed":   {at("packed", "packed"), "cannot be unpacked"},
		"huge":     {at("huge", "huge"), "more than rootDiskSize"},
	}
	var ids []string
	for name, c := range cases {
		s.vm(host, name, c[0])
	}
	for name, c := range cases {
		s.AwaitReady("instance/"+name, v1alpha1.ReasonImageUnavailable, c[1])
		ids = append(ids, s.id(name))
	}
	// This one is sound, though it has nothing to boot.
	s.vm(host, "good", at("good", "good"))
	s.AwaitField("instance/good", ".status.host.state", "Running")
	s.Throughout(2*time.Second, s.FieldIs("instance/good", ".status.host.silent} {.status.state", "true Starting"))
	s.AwaitReady("instance/good", v1alpha1.ReasonBooting)
	ids = append(ids, s.id("good"))
	s.Kube("delete", "instances", "--all")
	s.awaitClean(host, ids...)
}

func TestTheProbeTellsAKernelThatBootsFromOneThatDoesNot(t *testing.T) {
	s := shared(t)
	install, err := qemu.Find(rack.QEMU)
	s.Must(err)
	// A busy machine can take longer to emulate a boot than any KVM may.
	s.Eventually(func() error { return install.ProbeBoot(s.Ctx, t.TempDir(), "tcg", filepath.Join(rack.Image, "kernel")) })
	s.Refused(install.ProbeBoot(s.Ctx, t.TempDir(), "tcg", filepath.Join(rack.Image, "cmdline")), "did not boot Linux")
}
