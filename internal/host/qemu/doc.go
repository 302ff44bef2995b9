// Package qemu is the runtime that runs guests with QEMU.
//
// Each instance has a folder, a user id and a goroutine of its own. The folder is the only record: QEMU is no
// child that must be kept, so a runtime that starts finds its guests by their folders and carries on from any point.
//
//	instances/ID/instance.json   what is wanted
//	             boot.json       what the guest that runs, or is saved, was started with
//	             memory          its saved state, which counts only while memory.json describes it
//	             image/, root    the boot image, and what has been written over it
//	disks/ID                     a raw disk, which is linked into the folder of the instance that has it
package qemu
