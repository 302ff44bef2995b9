// Package state lays out the folder in which a local cluster keeps everything.
package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
)

// FormatVersion is the version of the folder's layout and of Settings.
const FormatVersion = 1

// DirVariable names the environment variable that moves the default folder.
const DirVariable = "DORMOUSE_DIR"

// Dir is the absolute path of a state folder.
type Dir string

// Settings is what a cluster remembers between runs.
type Settings struct {
	FormatVersion int `json:"formatVersion"`
	// APIPort is the API server's port on the host's loopback address.
	APIPort int `json:"apiPort"`
	Shape
}

// Resolve returns the folder that path names, or the default one if path is empty.
func Resolve(path string) (Dir, error) {
	if path == "" {
		path = os.Getenv(DirVariable)
	}
	if path == "" {
		base := os.Getenv("XDG_STATE_HOME")
		if base == "" {
			home, err := os.UserHomeDir()
			if err != nil {
				return "", fmt.Errorf("%w; pass --dir", err)
			}
			base = filepath.Join(home, ".local", "state")
		}
		path = filepath.Join(base, "dormouse")
	}
	path, err := filepath.Abs(path)
	return Dir(path), err
}

// Path returns a path inside the folder.
func (d Dir) Path(parts ...string) string {
	return filepath.Join(append([]string{string(d)}, parts...)...)
}

// Kubeconfig is the administrator's kubeconfig, for use on the host.
func (d Dir) Kubeconfig() string { return d.Path("kubeconfig") }

// Logs returns the folder with each server's log since the latest start.
func (d Dir) Logs() string { return d.Path("logs") }

// Images returns the folder of the boot images that Instances refer to as host:NAME.
func (d Dir) Images() string { return d.Path("images") }

// Run returns a path in the folder of files that matter only while the cluster runs.
func (d Dir) Run(parts ...string) string { return d.Path(append([]string{"run"}, parts...)...) }

func (d Dir) settings() string { return d.Path("cluster.json") }

// Exists reports whether the folder contains a cluster.
func (d Dir) Exists() bool {
	_, err := os.Stat(d.settings())
	return err == nil
}

// Open makes the folder a state folder if it is new or empty, and returns its settings.
func (d Dir) Open() (Settings, error) {
	content, err := os.ReadFile(d.settings())
	if errors.Is(err, fs.ErrNotExist) {
		return d.create()
	}
	if err != nil {
		return Settings{}, err
	}
	var settings Settings
	if err := json.Unmarshal(content, &settings); err != nil {
		return Settings{}, fmt.Errorf(`%s is damaged (%w); replace its content with {"formatVersion": %d}`,
			d.settings(), err, FormatVersion)
	}
	if settings.FormatVersion != FormatVersion {
		return Settings{}, fmt.Errorf(
			"%s has format version %d, and this dormouse reads version %d; use a newer dormouse, or another --dir",
			d, settings.FormatVersion, FormatVersion)
	}
	return settings, nil
}

func (d Dir) create() (Settings, error) {
	if entries, _ := os.ReadDir(string(d)); len(entries) > 0 {
		return Settings{}, fmt.Errorf("%s holds other files and no cluster; pass --dir with a new or empty folder", d)
	}
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return Settings{}, err
	}
	settings := Settings{FormatVersion: FormatVersion}
	return settings, d.Save(settings)
}

// Save stores settings.
func (d Dir) Save(settings Settings) error {
	content, err := json.Marshal(settings)
	if err != nil {
		return err
	}
	return WriteForUser(d.settings(), append(content, '\n'), 0o644)
}

// User returns the IDs of the user who ran the command. Under sudo, that is the user who ran sudo.
func User() (uid, gid int) {
	uid, uidErr := strconv.Atoi(os.Getenv("SUDO_UID"))
	gid, gidErr := strconv.Atoi(os.Getenv("SUDO_GID"))
	if os.Geteuid() != 0 || uidErr != nil || gidErr != nil {
		return os.Geteuid(), os.Getegid()
	}
	return uid, gid
}

// WriteForUser replaces a file atomically, and makes User its owner.
func WriteForUser(path string, content []byte, mode fs.FileMode) error {
	staged := path + ".new"
	if err := os.WriteFile(staged, content, mode); err != nil {
		return err
	}
	if err := GiveToUser(staged); err != nil {
		return err
	}
	return os.Rename(staged, path)
}

// GiveToUser makes User the owner of path.
func GiveToUser(path string) error {
	uid, gid := User()
	return os.Lchown(path, uid, gid)
}
