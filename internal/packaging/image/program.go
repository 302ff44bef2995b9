package image

import (
	"bytes"
	"context"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

var architectures = map[elf.Machine]string{elf.EM_X86_64: "amd64", elf.EM_AARCH64: "arm64"}

// listedLibrary matches a line of a dynamic loader's --list, such as "libc.so.6 => /lib/libc.so.6 (0x7f00)".
var listedLibrary = regexp.MustCompile(`=> (/.*) \(0x`)

// AddProgram copies a Linux program to dest. One that is linked dynamically, as a
// plain go install leaves it, brings its loader and libraries along. So do
// plugins, which are libraries that it loads while it runs.
func (b *Builder) AddProgram(ctx context.Context, dest, source string, plugins ...string) error {
	content, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	program, err := elf.NewFile(bytes.NewReader(content))
	if err != nil {
		return fmt.Errorf("%s is not a Linux program", source)
	}
	b.Arch = architectures[program.Machine]
	if b.Arch == "" {
		return fmt.Errorf("%s is built for %s; only amd64 and arm64 are supported", source, program.Machine)
	}
	b.AddBytes(dest, content)

	at := slices.IndexFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
	if at < 0 {
		return nil
	}
	if runtime.GOOS != "linux" || b.Arch != runtime.GOARCH {
		return fmt.Errorf("%s needs shared libraries of another system; build it with CGO_ENABLED=0", source)
	}
	loader, err := io.ReadAll(program.Progs[at].Open())
	if err != nil {
		return err
	}
	for _, linked := range append([]string{source}, plugins...) {
		if err := b.addLibraries(ctx, strings.TrimRight(string(loader), "\x00"), linked); err != nil {
			return err
		}
	}
	return nil
}

func (b *Builder) addLibraries(ctx context.Context, loader, program string) error {
	list := exec.CommandContext(ctx, loader, "--list", program)
	list.Env = b.Env
	listing, err := list.CombinedOutput()
	if err != nil {
		return fmt.Errorf("listing the libraries of %s: %w: %s", program, err, listing)
	}
	for _, match := range listedLibrary.FindAllSubmatch(listing, -1) {
		library := string(match[1])
		for _, root := range b.Roots {
			library = strings.TrimPrefix(library, root)
		}
		if err := b.AddFile(library, string(match[1])); err != nil {
			return err
		}
		if dir := path.Dir(library); !slices.Contains(b.libraryDirs, dir) {
			b.libraryDirs = append(b.libraryDirs, dir)
		}
	}
	return b.AddFile(loader, loader)
}
