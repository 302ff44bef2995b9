// Package machines has the vm, disk and fleet commands.
package machines
