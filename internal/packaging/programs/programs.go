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
	env := os.Environ()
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
		if set.find(cache, program) {
			continue
		}
		if err := set.install(ctx, progress, cache, program); err != nil {
			return nil, err
		}
	}
	return set, nil
}

// find prefers the cache, so that a cluster keeps the versions that it was made with.
func (s *Set) find(cache string, program Program) bool {
	for _, from := range sources(program) {
		root := filepath.Join(cache, from.folder)
		if _, err := os.Stat(filepath.Join(root, completeMarker)); err != nil || !s.findBelow(root, program) {
			continue
		}
		if from.needsLibraryPath && !slices.Contains(s.debianRoots, root) {
			s.debianRoots = append(s.debianRoots, root)
		}
		return true
	}
	if path, err := exec.LookPath(program.Name); err == nil {
		s.paths[program.Name] = path
		return true
	}
	return s.findBelow("/", program)
}

func (s *Set) findBelow(root string, program Program) bool {
	for _, dir := range slices.Concat(program.Dirs, binDirs) {
		matches, _ := fs.Glob(os.DirFS(root), dir+"/"+program.Name)
		for _, match := range matches {
			if path, err := exec.LookPath(filepath.Join(root, match)); err == nil {
				s.paths[program.Name] = path
				return true
			}
		}
	}
	return false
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
	return root, from.installInto(ctx, progress, cache)
}

func (s *Set) install(ctx context.Context, progress io.Writer, cache string, program Program) error {
	lock, err := lockCache(cache)
	if err != nil {
		return err
	}
	defer lock.Close()
	if s.find(cache, program) {
		return nil
	}

	var failures []error
	for _, from := range sources(program) {
		if _, err := exec.LookPath(from.installer); from.installer != "" && err != nil {
			failures = append(failures, fmt.Errorf("%s: %s is not installed", from.description, from.installer))
			continue
		}
		err := from.installInto(ctx, progress, cache)
		if err == nil && s.find(cache, program) {
			return nil
		}
		if err == nil {
			err = fmt.Errorf("it holds no %s", program.Name)
		}
		failures = append(failures, fmt.Errorf("%s: %w", from.description, err))
	}
	return fmt.Errorf("%s could not be installed; put it on PATH and try again\n%w", program.Name, errors.Join(failures...))
}
