//go:build linux

// Package programs finds the programs that the local cluster runs, and installs
// missing ones into a cache folder. It never installs into the system.
package programs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/gofrs/flock"
)

// CacheVariable names the environment variable that moves the cache folder.
const CacheVariable = "DORMOUSE_CACHE"

// completeMarker is written last, so that an interrupted install is not mistaken for a whole one.
const completeMarker = ".complete"

// binDirs are the places below a root, of the system or of a package, that hold programs.
var binDirs = []string{"bin", "sbin", "usr/bin", "usr/sbin"}

// Set records where some programs were found.
type Set struct {
	paths map[string]string
	// debianRoots hold libraries that the system lacks.
	debianRoots []string
}

// Path returns where program is. It must be one that the Set was made for.
func (s *Set) Path(program Program) string { return s.paths[program.Name] }

// Roots returns the folders below which the programs' libraries are.
func (s *Set) Roots() []string { return s.debianRoots }

// Version returns the version of one of Kubernetes' programs, such as v1.34.3.
func (s *Set) Version(ctx context.Context, program Program) (string, error) {
	output, err := s.Command(ctx, program, "--version").Output()
	version := regexp.MustCompile(`v\d+\.\d+\.\d+`).Find(output)
	if version == nil {
		return "", errors.Join(fmt.Errorf("%s does not tell its version", program.Name), err)
	}
	return string(version), nil
}

// Env returns this process's environment, with what the programs need added.
func (s *Set) Env() []string {
	return LibraryEnv(s.debianRoots...)
}

// LibraryEnv returns this process's environment, plus the library paths for programs that were unpacked below roots.
func LibraryEnv(roots ...string) []string {
	// Before 3.5, etcd refuses to start on any architecture but amd64 unless it is named here.
	env := append(os.Environ(), "ETCD_UNSUPPORTED_ARCH="+runtime.GOARCH)
	var libraries []string
	for _, root := range roots {
		for _, pattern := range []string{
			"lib/*-linux-gnu",
			"usr/lib/*-linux-gnu",
			"usr/lib/*-linux-gnu/android",
			"usr/lib/*-linux-gnu/pulseaudio",
		} {
			dirs, _ := filepath.Glob(filepath.Join(root, pattern))
			libraries = append(libraries, dirs...)
		}
		if dirs, _ := filepath.Glob(filepath.Join(root, "usr/lib/*/xtables")); len(dirs) > 0 {
			env = append(env, "XTABLES_LIBDIR="+dirs[0])
		}
	}
	if len(libraries) > 0 {
		env = append(env, "LD_LIBRARY_PATH="+strings.Join(libraries, ":"))
	}
	return env
}

// Command prepares a run of program.
func (s *Set) Command(ctx context.Context, program Program, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, s.Path(program), args...)
	cmd.Env = s.Env()
	return cmd
}

// CacheDir returns the folder that programs are installed into.
func CacheDir() (string, error) {
	if dir := os.Getenv(CacheVariable); dir != "" {
		return filepath.Abs(dir)
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("%w; set %s to a folder for downloads", err, CacheVariable)
	}
	return filepath.Join(dir, "dormouse"), nil
}

// Ensure finds each program, installs those that are missing, and says so on progress.
func Ensure(ctx context.Context, progress io.Writer, wanted ...Program) (*Set, error) {
	cache, err := CacheDir()
	if err != nil {
		return nil, err
	}
	set := &Set{paths: map[string]string{}}
	for _, program := range wanted {
		if set.find(ctx, cache, program) {
			continue
		}
		if err := set.install(ctx, progress, cache, program); err != nil {
			return nil, err
		}
	}
	return set, nil
}

// find prefers the cache, so that a cluster keeps the versions that it was made with.
func (s *Set) find(ctx context.Context, cache string, program Program) bool {
	for _, from := range sources(program) {
		root := filepath.Join(cache, from.folder)
		path := findBelow(root, program)
		if _, err := os.Stat(filepath.Join(root, completeMarker)); err != nil || path == "" {
			continue
		}
		if from.needsLibraryPath && !slices.Contains(s.debianRoots, root) {
			s.debianRoots = append(s.debianRoots, root)
		}
		s.paths[program.Name] = path
		return true
	}
	onPath, _ := exec.LookPath(program.Name)
	for _, path := range []string{onPath, findBelow("/", program)} {
		if path != "" && hasWantedVersion(ctx, path, program) {
			s.paths[program.Name] = path
			return true
		}
	}
	return false
}

// findBelow returns the path of program below root, or "".
func findBelow(root string, program Program) string {
	for _, dir := range slices.Concat(program.Dirs, binDirs) {
		matches, _ := fs.Glob(os.DirFS(root), dir+"/"+program.Name)
		for _, match := range matches {
			if path, err := exec.LookPath(filepath.Join(root, match)); err == nil {
				return path
			}
		}
	}
	return ""
}

func hasWantedVersion(ctx context.Context, path string, program Program) bool {
	if len(program.Versions) == 0 {
		return true
	}
	args := program.VersionArgs
	if args == nil {
		args = []string{"--version"}
	}
	// A program that cannot run prints no version, so its error adds nothing.
	output, _ := exec.CommandContext(ctx, path, args...).CombinedOutput()
	return slices.ContainsFunc(program.Versions, func(version string) bool { return strings.Contains(string(output), version) })
}

func lockCache(cache string) (*flock.Flock, error) {
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(cache, "lock"))
	if err := lock.Lock(); err != nil {
		return nil, fmt.Errorf("locking %s: %w", cache, err)
	}
	return lock, nil
}

// Unpack unpacks Debian packages into the cache, with any dependencies that the system lacks, and returns their folder.
func Unpack(ctx context.Context, progress io.Writer, packages ...string) (string, error) {
	cache, err := CacheDir()
	if err != nil {
		return "", err
	}
	lock, err := lockCache(cache)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	from := sources(Program{Debian: strings.Join(packages, " ")})[0]
	root := filepath.Join(cache, from.folder)
	if _, err := os.Stat(filepath.Join(root, completeMarker)); err == nil {
		return root, nil
	}
	if _, err := exec.LookPath(from.installer); err != nil {
		return "", fmt.Errorf("%w: it has no %s", ErrNotInApt, from.installer)
	}
	return root, from.installInto(ctx, progress, cache)
}

func (s *Set) install(ctx context.Context, progress io.Writer, cache string, program Program) error {
	lock, err := lockCache(cache)
	if err != nil {
		return err
	}
	defer lock.Close()
	if s.find(ctx, cache, program) {
		return nil
	}

	var failures []error
	for _, from := range sources(program) {
		if _, err := exec.LookPath(from.installer); from.installer != "" && err != nil {
			failures = append(failures, fmt.Errorf("%s: %s is not installed", from.description, from.installer))
			continue
		}
		err := from.installInto(ctx, progress, cache)
		if err == nil && s.find(ctx, cache, program) {
			return nil
		}
		if err == nil {
			err = fmt.Errorf("it holds no %s", program.Name)
		}
		failures = append(failures, fmt.Errorf("%s: %w", from.description, err))
	}
	wanted := "it"
	if len(program.Versions) > 0 {
		wanted = fmt.Sprintf("one whose version has %q in it", program.Versions[0])
	}
	return fmt.Errorf("%s could not be installed; put %s on PATH and try again\n%w", program.Name, wanted, errors.Join(failures...))
}
