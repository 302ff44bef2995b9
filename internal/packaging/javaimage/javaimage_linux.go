// Package javaimage builds the container image of a Java program, from a JDK on this machine.
package javaimage

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"dormouse.dev/dormouse/internal/packaging/image"
	"dormouse.dev/dormouse/internal/packaging/programs"
)

// The parts of a JDK that a network service needs, besides its launcher.
var (
	libraries = []string{"server/libjvm.so", "libjava.so", "libjimage.so", "libnet.so", "libextnet.so", "libnio.so", "libzip.so"}
	dataFiles = []string{"lib/modules", "lib/jvm.cfg", "lib/tzdb.dat", "conf/net.properties", "conf/security/java.security"}
)

// Build compiles source, which has the main class called class, and returns an image that runs it.
func Build(ctx context.Context, progress io.Writer, class, source string) (*image.Builder, error) {
	set, err := programs.Ensure(ctx, progress, programs.Javac)
	if err != nil {
		return nil, err
	}
	javac, err := filepath.EvalSymlinks(set.Path(programs.Javac))
	if err != nil {
		return nil, err
	}
	builder := &image.Builder{}
	if err := addClasses(ctx, builder, set, class, source); err != nil {
		return nil, err
	}

	// The JDK keeps its path, by which its launcher finds the rest.
	home := filepath.Dir(filepath.Dir(javac))
	var plugins []string
	for _, library := range libraries {
		plugins = append(plugins, filepath.Join(home, "lib", library))
	}
	files := slices.Clone(plugins)
	for _, name := range dataFiles {
		files = append(files, filepath.Join(home, name))
	}
	// With this archive of classes, the JVM starts as quickly as it can. Not every JDK has it.
	archives, _ := filepath.Glob(filepath.Join(home, "lib/server/classes.jsa"))
	for _, file := range append(files, archives...) {
		if err := builder.AddFile(file, file); err != nil {
			return nil, err
		}
	}
	java := filepath.Join(home, "bin/java")
	builder.Env = append(os.Environ(), "LD_LIBRARY_PATH="+filepath.Join(home, "lib/server"))
	builder.Entrypoint = []string{java, "-cp", "/app", class}
	return builder, builder.AddProgram(ctx, java, java, plugins...)
}

func addClasses(ctx context.Context, builder *image.Builder, set *programs.Set, class, source string) error {
	folder, err := os.MkdirTemp("", "dormouse-java-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	file := filepath.Join(folder, class+".java")
	if err := os.WriteFile(file, []byte(source), 0o600); err != nil {
		return err
	}
	if output, err := set.Command(ctx, programs.Javac, file).CombinedOutput(); err != nil {
		return fmt.Errorf("compiling %s.java: %w\n%s", class, err, output)
	}
	return builder.AddTree("/app", folder)
}
