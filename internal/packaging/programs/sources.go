//go:build linux

package programs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// ErrNotInApt means that a package cannot be had on this distribution.
var ErrNotInApt = errors.New("this system does not offer Debian's packages")

var (
	kernelPackage  = regexp.MustCompile(`linux-image-\d[\w.+-]+`)
	missingPackage = regexp.MustCompile(`Unable to locate package|has no installation candidate`)
)

// source is one way to install a program.
type source struct {
	description string
	// folder is its place in the cache.
	folder string
	// installer is the package manager that it needs, if any.
	installer        string
	needsLibraryPath bool
	install          func(ctx context.Context, cache, root string) error
}

func (s source) installInto(ctx context.Context, progress io.Writer, cache string) error {
	fmt.Fprintf(progress, "installing %s into %s\n", s.description, cache)
	root := filepath.Join(cache, s.folder)
	if err := os.RemoveAll(root); err != nil {
		return err
	}
	if err := s.install(ctx, cache, root); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(root, completeMarker), nil, 0o644)
}

func sources(program Program) (found []source) {
	if program.Conda != "" {
		found = append(found, source{
			description: program.Conda + " from conda-forge",
			folder:      "conda-" + strings.ReplaceAll(program.Conda, "=", "-"),
			installer:   "micromamba",
			install: func(ctx context.Context, cache, root string) error {
				return run(ctx, cache, "micromamba", "create", "--yes", "--quiet", "--root-prefix", filepath.Join(cache, "mamba"),
					"--prefix", root, "--override-channels", "--channel", "conda-forge", program.Conda)
			},
		})
	}
	if program.Go != "" {
		found = append(found, source{
			description: program.Go + " with go install",
			folder:      "go-" + path.Base(program.Go),
			installer:   "go",
			install: func(ctx context.Context, cache, root string) error {
				return run(ctx, cache, "env", "GOBIN="+filepath.Join(root, "bin"), "CGO_ENABLED=0", "go", "install", program.Go)
			},
		})
	}
	if program.Debian != "" {
		found = append(found, source{
			description:      program.Debian + " with apt-get",
			folder:           "debian-" + strings.ReplaceAll(program.Debian, " ", "+"),
			installer:        "apt-get",
			needsLibraryPath: true,
			install: func(ctx context.Context, cache, root string) error {
				return unpackDebian(ctx, cache, root, program.Debian)
			},
		})
	}
	if program.Release.URL != "" {
		found = append(found, source{
			description: program.Release.URL,
			folder:      "release-" + path.Base(program.Release.URL),
			install: func(ctx context.Context, _, root string) error {
				return program.Release.fetch(ctx, filepath.Join(root, "bin"), program.Name)
			},
		})
	}
	return found
}

// unpackDebian unpacks packages below root, with any dependencies that the system lacks. A real install would need
// root, would start services, and could replace Docker's containerd.
func unpackDebian(ctx context.Context, cache, root, names string) error {
	lists := filepath.Join(cache, "apt-lists")
	archives := filepath.Join(root, "archives")
	for _, dir := range []string{lists, archives} {
		if err := os.MkdirAll(filepath.Join(dir, "partial"), 0o755); err != nil {
			return err
		}
	}
	options := []string{
		"--quiet", "-o", "Debug::NoLocking=true", "-o", "Dir::State::Lists=" + lists, "-o", "Dir::Cache::Archives=" + archives,
		"-o", "Dir::Cache::pkgcache=", "-o", "Dir::Cache::srcpkgcache=",
	}
	// The update fails if any of the user's apt sources is broken, even though the others were read. Report that only
	// if the download fails too.
	updateErr := run(ctx, cache, "apt-get", append(options, "update")...)
	download := slices.Concat(options, []string{"install", "--yes", "--download-only", "--reinstall", "--no-install-recommends"})
	for name := range strings.FieldsSeq(names) {
		download = append(download, name)
		if strings.HasPrefix(name, "linux-image-") {
			// Such a package is empty, and only depends on the current kernel. apt would skip that if the system has it.
			dependencies, _ := exec.CommandContext(ctx, "apt-cache", append(options, "depends", name)...).Output()
			download = append(download, kernelPackage.FindAllString(string(dependencies), 1)...)
		}
	}
	if err := run(ctx, cache, "apt-get", download...); err != nil {
		if updateErr == nil && missingPackage.MatchString(err.Error()) {
			return fmt.Errorf("%w: %w", ErrNotInApt, err)
		}
		return cmp.Or(updateErr, err)
	}
	packages, err := filepath.Glob(filepath.Join(archives, "*.deb"))
	if err != nil {
		return err
	}
	for _, file := range packages {
		if err := run(ctx, cache, "dpkg-deb", "--extract", file, root); err != nil {
			return err
		}
	}
	return os.RemoveAll(archives)
}

func run(ctx context.Context, dir, name string, args ...string) error {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir = dir
	// Its messages are read by this program too, so they must not be translated.
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", name, err, strings.TrimSpace(string(output)))
	}
	return nil
}
