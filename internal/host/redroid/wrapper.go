package redroid

// Android's init expects a machine of its own, and sets dozens of the kernel's settings. In a privileged container those
// are the node's. A pod cannot mount anything over them, because the container runtime refuses mounts below /proc.
//
// So a copy of the dormouse binary is mounted over the image's /init. It starts in init's place, with the image's own
// arguments, prepares the container, unmounts itself, and becomes the real init.
const (
	// InitPath is the program that redroid's images start.
	InitPath = "/init"
	// WrapperDir is where Android's container has the files of InstallWrapper.
	WrapperDir = "/.dormouse"
	// WrapperProgram is the name of the binary in WrapperDir.
	WrapperProgram = "dormouse"
	// LibraryVariable must be WrapperDir when the wrapper starts, in case it is linked dynamically.
	LibraryVariable = "LD_LIBRARY_PATH"
)
