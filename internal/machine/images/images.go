package images

// The files of an image.
const (
	Disk    = "disk"
	Kernel  = "kernel"
	Initrd  = "initrd"
	Cmdline = "cmdline"
)

// MaxDisk is the most bytes that an image's disk can have.
const MaxDisk = 256 << 30

var limits = map[string]int64{Disk: MaxDisk, Kernel: 1 << 30, Initrd: 1 << 30, Cmdline: 4096}
