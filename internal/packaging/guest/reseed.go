//go:build linux

package guest

import (
	"debug/elf"
	"encoding/binary"
)

// reseedCode has the kernel renew its random state, which BusyBox cannot ask for. It needs /dev/urandom as its standard input.
var reseedCode = []byte{
	0xb8, 16, 0, 0, 0, // mov eax, SYS_ioctl
	0x31, 0xff, // xor edi, edi
	0xbe, 0x07, 0x52, 0, 0, // mov esi, RNDRESEEDCRNG
	0x0f, 0x05, // syscall
	0x89, 0xc7, // mov edi, eax
	0xb8, 60, 0, 0, 0, // mov eax, SYS_exit
	0x0f, 0x05, // syscall
}

// reseedProgram returns reseedCode as an executable file, so that building the image needs no compiler.
func reseedProgram() ([]byte, error) {
	const address, headerSize, segmentSize = 0x400000, 64, 56
	size := uint64(headerSize + segmentSize + len(reseedCode))
	headers, err := binary.Append(nil, binary.LittleEndian, struct {
		elf.Header64
		elf.Prog64
	}{
		elf.Header64{
			Ident:     [elf.EI_NIDENT]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
			Type:      uint16(elf.ET_EXEC),
			Machine:   uint16(elf.EM_X86_64),
			Version:   uint32(elf.EV_CURRENT),
			Entry:     address + headerSize + segmentSize,
			Phoff:     headerSize,
			Ehsize:    headerSize,
			Phentsize: segmentSize,
			Phnum:     1,
		},
		elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Vaddr: address, Filesz: size, Memsz: size},
	})
	return append(headers, reseedCode...), err
}
