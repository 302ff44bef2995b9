package image

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// pauseCode is the machine code of the pause program, which keeps a pod's namespaces alive. It ignores SIGCHLD, so that
// the kernel reaps orphans, and then waits for ever. With the code written out here, the local cluster needs no
// registry, no compiler, and no Go runtime in every pod.
var pauseCode = map[string]struct {
	machine elf.Machine
	code    []byte
}{
	"amd64": {elf.EM_X86_64, []byte{
		0x6a, 0, 0x6a, 0, 0x6a, 0, 0x6a, 1, // push a sigaction whose handler is SIG_IGN
		0x48, 0x89, 0xe6, // mov rsi, rsp
		0xbf, 17, 0, 0, 0, // mov edi, SIGCHLD
		0x31, 0xd2, // xor edx, edx
		0x41, 0xba, 8, 0, 0, 0, // mov r10d, 8
		0xb8, 13, 0, 0, 0, 0x0f, 0x05, // rt_sigaction
		0xb8, 34, 0, 0, 0, 0x0f, 0x05, // pause
		0xeb, 0xf7, // and again
	}},
	"arm64": {elf.EM_AARCH64, words(
		0xd2800020,             // mov x0, SIG_IGN
		0xa9bf7fff, 0xa9bf7fe0, // push a sigaction with that handler
		0x910003e1,                         // mov x1, sp
		0xd2800220, 0xd2800002, 0xd2800103, // mov x0, SIGCHLD; mov x2, 0; mov x3, 8
		0xd28010c8, 0xd4000001, // rt_sigaction
		0xd2800000, 0xd2800001, 0xd2800003, // mov x0, 0; mov x1, 0; mov x3, 0
		0xd2800928, 0xd4000001, // ppoll on nothing
		0x17fffffb, // and again
	)},
}

func words(instructions ...uint32) (code []byte) {
	for _, instruction := range instructions {
		code = binary.LittleEndian.AppendUint32(code, instruction)
	}
	return code
}

// Pause returns the sandbox image for arch.
func Pause(arch string) (v1.Image, error) {
	program, err := pauseProgram(arch)
	if err != nil {
		return nil, err
	}
	builder := Builder{Entrypoint: []string{"/pause"}, Arch: arch}
	builder.AddBytes("/pause", program)
	return builder.Build()
}

func pauseProgram(arch string) ([]byte, error) {
	pause, ok := pauseCode[arch]
	if !ok {
		return nil, fmt.Errorf("pods cannot run locally on %s; only amd64 and arm64 are supported", arch)
	}
	const base, headerSize, segmentSize = 0x400000, 64, 56
	size := uint64(headerSize + segmentSize + len(pause.code))
	headers := struct {
		elf.Header64
		elf.Prog64
	}{
		elf.Header64{
			Ident: [16]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
			Type:  uint16(elf.ET_EXEC), Machine: uint16(pause.machine), Version: uint32(elf.EV_CURRENT),
			Entry: base + headerSize + segmentSize, Phoff: headerSize, Ehsize: headerSize, Phentsize: segmentSize, Phnum: 1,
		},
		elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Vaddr: base, Filesz: size, Memsz: size, Align: 0x10000},
	}
	var program bytes.Buffer
	if err := binary.Write(&program, binary.LittleEndian, headers); err != nil {
		return nil, err
	}
	return append(program.Bytes(), pause.code...), nil
}
