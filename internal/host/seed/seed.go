// Package seed writes what a guest is told about itself: the volume of cloud-init's NoCloud data source, and the script that gives
// a clone its own identity.
package seed

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/kdomanski/iso9660"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/internal/shell"
)

// ShellPort is the name of the serial port at which a guest's shell reads its host's commands.
const ShellPort = "dev.dormouse.shell"

// networkConfig asks for DHCP on every interface, also one that comes later. Left to itself, cloud-init would configure only the
// first, by its MAC address. A guest without netplan ignores match, and takes the entry's name for that of the interface.
const networkConfig = `{"version": 2, "ethernets": {"eth0": {"match": {"name": "e*"}, "dhcp4": true}}}`

var (
	//go:embed listen.sh
	listenScript string
	//go:embed renew.sh
	renewScript string
)

type metadata struct {
	InstanceID string   `json:"instance-id"`
	Hostname   string   `json:"local-hostname"`
	Keys       []string `json:"public-keys"`
}

// New returns the volume of a machine that starts from an image or a Disk.
func New(instance *runtimev1.Instance, userData []byte) ([]byte, error) {
	return write(instance, instance.GetId(), userData, listenScript)
}

// ForClone returns the volume of a clone, and the script that renews its identity. original is the volume of the machine that it
// is a clone of. The volume has the script too, for a clone that boots.
func ForClone(instance *runtimev1.Instance, original []byte) (volume []byte, renewal string, err error) {
	contents, err := read(original)
	if err != nil {
		return nil, "", err
	}
	var was metadata
	if err := json.Unmarshal(contents["meta-data"], &was); err != nil {
		return nil, "", err
	}
	// With the same id, cloud-init does not run the user data again over what has been done since. But it needs a new one to
	// configure the network anew, in a guest that knows its interface only by the MAC address.
	id := was.InstanceID
	if contents["network-config"] == nil {
		id = instance.GetId()
	}
	origin := instance.GetOrigin()
	keys := slices.DeleteFunc(slices.Clone(origin.GetSshKeys()), func(key string) bool { return slices.Contains(was.Keys, key) })
	renewal = fmt.Sprintf("machine_id=%.16x\nnew_name=%s\nnew_keys=%s\n%s",
		sha256.Sum256([]byte(instance.GetId())), shell.Quote(origin.GetHostname()), shell.Quote(strings.Join(keys, "\n")), renewScript)
	volume, err = write(instance, id, contents["user-data"], renewal+listenScript)
	return volume, renewal, err
}

// Reseed returns a script that renews the random state of a guest's kernel at once. Not every kernel notices by itself that it has
// been cloned. The request is RNDRESEEDCRNG. A guest with cloud-init has Python to make it, and Dormouse's own has a program.
func Reseed() string {
	const inPython = `python3 -IS -c 'import fcntl; fcntl.ioctl(0, 0x5207)'`
	return fmt.Sprintf("echo %s%s > /dev/urandom && { /bin/reseed || %s; } < /dev/urandom", rand.Text(), rand.Text(), inPython)
}

func write(instance *runtimev1.Instance, id string, userData []byte, atEachBoot string) ([]byte, error) {
	origin := instance.GetOrigin()
	described, err := json.Marshal(metadata{id, origin.GetHostname(), append([]string{}, origin.GetSshKeys()...)})
	if err != nil {
		return nil, err
	}
	volume, err := iso9660.NewWriter()
	if err != nil {
		return nil, err
	}
	defer volume.Cleanup() //nolint:errcheck // It is a scratch folder.
	for name, content := range map[string][]byte{
		"meta-data":      described,
		"user-data":      userData,
		"network-config": []byte(networkConfig),
		"vendor-data":    []byte("#cloud-boothook\n#!/bin/sh\n" + atEachBoot),
	} {
		if err := volume.AddFile(bytes.NewReader(content), name); err != nil {
			return nil, err
		}
	}
	var image bytes.Buffer
	err = volume.WriteTo(&image, "cidata")
	// Pad the image. Linux reads ahead past the end of the volume, and treats it as corrupt if that fails.
	return append(image.Bytes(), make([]byte, 300<<10)...), err
}

// read returns the files of a volume, by name.
func read(volume []byte) (map[string][]byte, error) {
	image, err := iso9660.OpenImage(bytes.NewReader(volume))
	if err != nil {
		return nil, err
	}
	root, err := image.RootDir()
	if err != nil {
		return nil, err
	}
	entries, err := root.GetChildren()
	if err != nil {
		return nil, err
	}
	contents := map[string][]byte{}
	for _, entry := range entries {
		if entry.IsDir() {
			continue
		}
		contents[entry.Name()], err = io.ReadAll(entry.Reader())
		if err != nil {
			return nil, err
		}
	}
	return contents, nil
}
