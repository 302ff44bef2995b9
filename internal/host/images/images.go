package images

// The files of an image.
const (
	Disk    = "disk"
	Kernel  = "kernel"
	Initrd  = "initrd"
	Cmdline = "cmdline"
)

// MaxDisk is the maximum size of an image's disk file, in bytes.
const MaxDisk = 256 << 30

var limits = map[string]int64{Disk: MaxDisk, Kernel: 256 << 20, Initrd: 512 << 20, Cmdline: 4096}
