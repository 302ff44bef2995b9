//go:build linux

package programs

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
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
	apt := func(args ...string) error {
		return run(ctx, cache, "apt-get", append([]string{
			"--quiet", "--yes", "-o", "Debug::NoLocking=true", "-o", "Dir::State::Lists=" + lists, "-o", "Dir::Cache::Archives=" + archives,
			"-o", "Dir::Cache::pkgcache=", "-o", "Dir::Cache::srcpkgcache=",
		}, args...)...)
	}
	// The update fails if any of the user's apt sources is broken, even though the others were read. Report that only
	// if the download fails too.
	updateErr := apt("update")
	download := append([]string{"install", "--download-only", "--reinstall", "--no-install-recommends"}, strings.Fields(names)...)
	if err := apt(download...); err != nil {
		if updateErr != nil {
			return updateErr
		}
		return err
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
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", name, err, strings.TrimSpace(string(output)))
	}
	return nil
}
