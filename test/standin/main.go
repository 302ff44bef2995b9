//go:build linux

// Command standin takes the place of /init in redroid's image, for kernels that cannot boot Android. As that does, it
// changes the kernel's settings, reads androidboot arguments, mounts /data from its layers, answers adb at once, and has
// booted only some time later.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"image"
	"image/png"
	"io/fs"
	"log"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"dormouse.dev/dormouse/test/internal/adbd"
)

// properties holds a file for each, which the image's getprop reads.
const properties = "/dev/__properties__/"

func main() {
	if len(os.Args) > 1 && os.Args[1] == "screencap" {
		number := func(name, fallback string) int {
			value, _ := strconv.Atoi(cmp.Or(property(name), fallback))
			return value
		}
		must(png.Encode(
			os.Stdout,
			image.NewGray(image.Rect(0, 0, number("ro.boot.redroid_width", "720"), number("ro.boot.redroid_height", "1280"))),
		))
		return
	}
	changeKernelSettings()
	must(errors.Join(os.MkdirAll(properties, 0o755), os.Setenv("PATH", "/system/bin")))
	setProperty("ro.build.version.sdk", "36")
	for _, argument := range os.Args[1:] {
		name, value, _ := strings.Cut(argument, "=")
		setProperty(strings.Replace(name, "androidboot.", "ro.boot.", 1), value)
	}
	mountData()
	listener, err := net.Listen("tcp", ":5555")
	must(err)
	go adbd.Device{Shell: "/system/bin/sh", Secured: property("ro.adb.secure") == "1"}.Serve(listener)

	bootTime, err := time.ParseDuration(cmp.Or(property("ro.boot.standin_boot_time"), "2s"))
	must(err)
	time.Sleep(bootTime)
	for !hasRenderer() {
		log.Print("init: surfaceflinger has no renderer, and is restarted")
		time.Sleep(5 * time.Second)
	}
	// Only where it has been redirected, so that no test writes to the machine's own log.
	if info, err := os.Stat("/dev/kmsg"); err == nil && info.Mode()&fs.ModeNamedPipe != 0 {
		must(os.WriteFile("/dev/kmsg", []byte("<6>init: the stand-in has booted\n"), 0))
	}
	setProperty("sys.boot_completed", "1")
	select {}
}

func mountData() {
	written := "/data"
	must(os.MkdirAll(written, 0o755))
	if property("ro.boot.use_redroid_overlayfs") == "1" {
		written = "/data-diff"
		// Android's init only logs a command that fails, and boots on.
		err := errors.Join(
			os.MkdirAll("/data-diff/upper", 0o755), os.MkdirAll("/data-diff/work", 0o755),
			unix.Mount("overlay", "/data", "overlay", 0, "lowerdir=/data-base,upperdir=/data-diff/upper,workdir=/data-diff/work"),
		)
		if err != nil {
			log.Print("init: mounting /data failed: ", err)
		}
	}
	// Android would corrupt its data in silence. This makes a second writer a crash, which a test sees.
	folder, err := unix.Open(written, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	must(err)
	if unix.Flock(folder, unix.LOCK_EX|unix.LOCK_NB) != nil {
		must(fmt.Errorf("another Android is writing %s", written))
	}
}

func property(name string) string {
	value, _ := os.ReadFile(properties + name)
	return strings.TrimSpace(string(value))
}

func setProperty(name, value string) { must(os.WriteFile(properties+name, []byte(value+"\n"), 0o644)) }

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
