// Package qemu is the runtime that runs guests with QEMU.
//
// Each instance has its own folder, user id and worker goroutine. The folder is the only record of it. QEMU outlives
// the runtime that started it, so a new runtime finds its guests from their folders and continues from any point.
//
//	instances/ID/instance.json    the desired state
//	             boot.json        what the running or hibernated guest was started with
//	             ram, memory      its saved memory, and the rest of its state; valid only while memory.json describes them
//	             image/, layers/  the boot image, and the writes that snapshots have frozen; these never change
//	             root             the guest's writes on top of those
//	             incoming/        a snapshot that is taking the place of all the above
//	disks/ID                      a raw disk, which is hard-linked into the folder of the instance that has it
//	snapshots/ID/                 the files of a hibernated or stopped instance, as hard links where they never change
package qemu
