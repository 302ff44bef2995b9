package redroid

import (
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// loaderName is what the dynamic loader is called in WrapperDir.
const loaderName = "ld.so"

// InstallWrapper copies the running program into folder, which Android's container will have at WrapperDir.
//
// Android's image has no GNU C library. So a program that is linked dynamically, as a plain go build leaves it, brings
// its loader and libraries along.
func InstallWrapper(folder string) error {
	const self = "/proc/self/exe"
	copied := filepath.Join(folder, WrapperProgram)
	if err := copyProgram(self, copied); err != nil {
		return err
	}
	program, err := elf.Open(self)
	if err != nil {
		return err
	}
	defer program.Close()
	at := slices.IndexFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
	if at < 0 {
		return nil
	}
	if err := moveLoader(program.Progs[at], copied); err != nil {
		return fmt.Errorf("copying the dynamic loader: %w", err)
	}
	return copyLibraries(folder)
}

// moveLoader copies the loader that header names to the folder of program, and makes program name that copy instead.
func moveLoader(header *elf.Prog, program string) error {
	name, err := io.ReadAll(header.Open())
	if err != nil {
		return err
	}
	loader := strings.TrimRight(string(name), "\x00")
	moved := filepath.Join(WrapperDir, loaderName)
	if len(moved) > len(loader) {
		return fmt.Errorf("%s does not fit in the place of %s; build dormouse with CGO_ENABLED=0", moved, loader)
	}
	if err := copyProgram(loader, filepath.Join(filepath.Dir(program), loaderName)); err != nil {
		return err
	}
	file, err := os.OpenFile(program, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	clear(name)
	copy(name, moved)
	_, err = file.WriteAt(name, int64(header.Off))
	return errors.Join(err, file.Close())
}

// copyLibraries copies each library that this process has loaded, under the name by which the loader looks for it.
func copyLibraries(folder string) error {
	mappings, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		return err
	}
	seen := map[string]bool{}
	for mapping := range strings.Lines(string(mappings)) {
		_, path, isFile := strings.Cut(strings.TrimSpace(mapping), " /")
		if !isFile || seen[path] {
			continue
		}
		seen[path] = true
		if name := libraryName("/" + path); name != "" {
			if err := copyProgram("/"+path, filepath.Join(folder, name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// libraryName returns "" for a file that is no shared library.
func libraryName(path string) string {
	library, err := elf.Open(path)
	if err != nil {
		return ""
	}
	defer library.Close()
	names, _ := library.DynString(elf.DT_SONAME)
	if len(names) == 0 {
		return ""
	}
	return names[0]
}

func copyProgram(source, target string) error {
	from, err := os.Open(source)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Close())
}
