// Package qemu is the runtime that runs guests with QEMU.
//
// Each instance has its own folder, user id and worker goroutine. The folder is the only record of it. QEMU outlives
// the runtime that started it, so a new runtime finds its guests from their folders and continues from any point.
//
//	instances/ID/instance.json   the desired state
//	             boot.json       what the running or hibernated guest was started with
//	             memory          the guest's saved state, which is valid only while memory.json describes it
//	             image/, root    the boot image, and the guest's writes on top of it
//	disks/ID                     a raw disk, which is hard-linked into the folder of the instance that has it
package qemu
